"""Agent serialisation: a NumPy `.npz` archive of numeric arrays and JSON metadata. Nothing is pickled."""

import io
import zipfile
import zlib
from functools import cache
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, ValidationError

from pricing.model.fields import Amount, FrozenModel, Name
from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.scenario import Scenario
from pricing.rl.agent import Activation, Agent, Layer
from pricing.rl.observation import View, count_joint_actions, get_observation_size
from pricing.utils.arrays import set_read_only
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

MAX_BYTES = 50_000_000
BUNDLED_DIRECTORY = Path(__file__).parent / "pretrained"
_LIBRARIES = ("dynamic-pricing-explorer", "stable-baselines3", "torch", "gymnasium", "numpy")
NonNegativeCount = Annotated[int, Field(ge=0, le=10**12)]


class AgentMetadata(FrozenModel):
    format: Literal["pricing-agent"] = "pricing-agent"
    version: Literal[1] = 1
    method: Name
    scenario: dict[str, Any]
    episodes: NonNegativeCount
    episodes_used: NonNegativeCount
    earlier_episodes: NonNegativeCount = 0  # of the agent that it continued from
    seed: NonNegativeCount
    seconds: Amount
    options: dict[str, Any] = Field(default_factory=dict)
    libraries: dict[str, str]
    activation: Activation
    view: View
    joint: bool
    layers: Annotated[int, Field(ge=1, le=8)]
    told: NonNegativeCount = 0  # number of context inputs, which only the generalist method supplies


class StoredAgent(NamedTuple):
    agent: Agent
    scenario: Scenario
    description: AgentMetadata

    def __repr__(self) -> str:
        metadata = self.description
        return f"<{metadata.method} agent: {metadata.episodes_used:,} episodes on {self.scenario.name or 'a scenario'}>"

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {"description": np.frombuffer(self.description.model_dump_json().encode(), np.uint8)}
        for depth, layer in enumerate(self.agent.layers):
            arrays |= {f"weight{depth}": layer.weight, f"bias{depth}": layer.bias}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()


def build_stored_agent(agent: Agent, scenario: Scenario, **run_metadata: Any) -> StoredAgent:
    """Attach metadata to `agent`. `run_metadata` holds method, episodes, episodes_used, seed, seconds and options."""
    description = AgentMetadata(
        scenario=scenario_to_dict(scenario),
        libraries=_get_library_versions(),
        activation=agent.activation,
        view=agent.view,
        joint=agent.joint,
        layers=len(agent.layers),
        told=agent.layers[0].weight.shape[1] - get_observation_size(agent.view, scenario.dynamics),
        **run_metadata,
    )
    return StoredAgent(agent, scenario, description)


@cache
def _get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


@validate_arguments
def load_agent(path: str | Path) -> StoredAgent:
    """Load a trained agent from a file, without unpickling and without torch.

    Parameters
    ----------
    path : str or Path
        An `.npz` file written by `pricing run --save-agent` or from `StoredAgent.to_bytes`, of at most 50 MB.

    Returns
    -------
    StoredAgent
        The policy (`agent`, with read-only weights), its training `scenario` and its metadata (`description`).

    Raises
    ------
    InputError
        If the file is unreadable, too large, corrupt or of a newer version, or holds a Stable-Baselines3 model
        or a generalist agent.
    """
    try:
        with Path(path).open("rb") as file:
            return parse_agent(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from None


def parse_agent(content: bytes) -> StoredAgent:
    stored = _deserialise_agent(content)
    if stored.description.told:
        raise InputError("This agent needs the market's parameters as inputs. Run the method ppo-generalist instead.")
    return stored


@cache
def load_bundled_agent(preset: str, method: str) -> StoredAgent:
    return _deserialise_agent((BUNDLED_DIRECTORY / f"{preset}.{method}.npz").read_bytes())


def _deserialise_agent(content: bytes) -> StoredAgent:
    try:
        with zipfile.ZipFile(io.BytesIO(content[:MAX_BYTES])) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"An agent file holds at most {MAX_BYTES // 10**6} MB.")
            if "policy.pth" in archive.namelist():
                raise InputError("This is a Stable-Baselines3 model, which holds pickles. They are never opened here.")

            def read_array(name: str) -> Any:
                # `archive.read` reads the whole entry, which verifies its CRC.
                return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

            description = AgentMetadata.model_validate_json(read_array("description").tobytes())
            layers = [
                Layer(
                    *(
                        read_array(f"{prefix}{depth}").astype(np.float32, casting="equiv")
                        for prefix in ("weight", "bias")
                    )
                )
                for depth in range(description.layers)
            ]
    except InputError:
        raise
    except ValidationError as error:
        field = error.errors()[0]["loc"][:1]
        cause = "needs a newer release" if field == ("version",) else "has corrupt metadata"
        raise InputError(f"This agent file {cause}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        ValueError,
        TypeError,
        EOFError,
        OSError,
        RuntimeError,
        MemoryError,
    ):
        raise InputError("This is not an agent saved by this tool, or the file is corrupt.") from None
    scenario = scenario_from_dict(description.scenario)
    _check_layers(layers, scenario, description)
    set_read_only(*chain(*layers))
    agent = Agent(scenario.dynamics, layers, description.activation, description.view, description.joint)
    return StoredAgent(agent, scenario, description)


def _check_layers(layers: list[Layer], scenario: Scenario, description: AgentMetadata) -> None:
    dynamics = scenario.dynamics
    width = get_observation_size(description.view, dynamics) + description.told
    for weight, bias in layers:
        if bias.ndim != 1 or weight.shape != (len(bias), width) or not np.isfinite(weight.sum() + bias.sum()):
            raise InputError("This agent's weights are corrupt.")
        width = len(bias)
    if width != (count_joint_actions(dynamics) if description.joint else dynamics.price_counts.sum()):
        raise InputError("This agent's outputs do not match its scenario's prices.")
