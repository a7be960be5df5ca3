"""The `pricing app` command, which starts the Streamlit explorer."""

from argparse import Namespace
from pathlib import Path

from streamlit.web.cli import main as streamlit

from pricing.methods.custom.reloading import register_method_files


def get_script_path() -> Path:
    """Return the path of app.py. Streamlit reads the adjacent `.streamlit` directory from any working directory."""
    root = Path(__file__).parents[2]
    installed_path = root / "pricing_app" / "app.py"
    return installed_path if installed_path.exists() else root / "app.py"


def main(args: Namespace) -> None:
    register_method_files(args.methods)
    streamlit(["run", str(get_script_path()), *args.extra], prog_name="streamlit")
