import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import strategies as st

import pricing
from benchmarks.quality import compute_generalist_gaps
from pricing.methods.generalist import GENERALIST_PRESETS
from pricing.methods.registry import AGENT_METHOD_NAMES
from pricing.model.files import PAPER_PRESETS
from pricing.rl.storage import BUNDLED_DIRECTORY, parse_agent
from pricing.runs.compare import compare
from tests.helpers.fuzzing import fuzz

AGENT_BYTES = (BUNDLED_DIRECTORY / "env4.ppo.npz").read_bytes()


@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_bundled_agents_are_near_optimal_and_have_training_metadata(preset):
    scenario = pricing.load_scenario(preset)
    fixed_price_result, *agents = compare(scenario, ["fixed-price", *AGENT_METHOD_NAMES], 2000, 0).results
    tuned = [agent for agent in agents if "paper" not in agent.method]
    assert len(agents) == 6 and all(agent.evaluation.exact and not agent.method_output.note for agent in agents)
    # On Env 5 as printed the top price is optimal, so nothing can beat the fixed price.
    assert all(agent.gap_share < 0.02 and agent.gap < max(fixed_price_result.gap, 1e-4) for agent in tuned)
    assert min(agent.gap_share for agent in tuned) < 0.005
    description = pricing.pretrained(scenario, "ppo-paper").description
    assert (description.episodes, description.episodes_used) == (2000, 2457) and "torch" in description.libraries


@pytest.mark.slow
def test_agent_inference_does_not_import_torch():
    script = "import sys, pricing; s = pricing.load_scenario('env2'); pricing.evaluate(s, pricing.pretrained(s, 'dqn'))"
    assert subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"]).returncode == 0


def test_agent_is_frozen_on_edited_scenario_and_rejects_other_price_grid():
    scenario = pricing.load_scenario("env4")
    (frozen,) = compare(pricing.with_value(scenario, ("typology", 0, "inventory"), 14), ["ppo"], 1, 0).entries
    (incompatible,) = compare(
        pricing.with_value(scenario, ("typology", 0, "prices", "count"), 9), ["ppo"], 1, 0
    ).entries
    assert frozen.title.startswith("Frozen") and "another price grid" in incompatible.reason


@pytest.mark.slow
@pytest.mark.parametrize("shape", GENERALIST_PRESETS)
def test_generalist_gap_is_small_across_slider_ranges(shape):
    median, percentile_90 = np.quantile(compute_generalist_gaps(shape, 60 if shape == "env3" else 200), [0.5, 0.9])
    assert median < 0.015 and percentile_90 < 0.05


def test_generalist_reports_parameters_outside_training_range():
    scenario = pricing.load_scenario("env4")
    assert pricing.run(scenario, "ppo-generalist").method_output.note == "Trained across the slider ranges of Env 4."
    assert (
        "Penalty"
        in pricing.run(pricing.with_value(scenario, ("target", 0, "penalty"), 50), "ppo-generalist").method_output.note
    )
    with pytest.raises(pricing.InputError, match="only the shapes"):
        pricing.run(pricing.load_scenario("env5"), "ppo-generalist")


class ExitOnUnpickle:
    def __reduce__(self):
        return sys.exit, ("a pickle was opened",)


def build_zip_archive(**entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in entries.items():
            file.writestr(name, content)
    return buffer.getvalue()


def replace_agent_arrays(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **(dict(np.load(io.BytesIO(AGENT_BYTES))) | arrays))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("build_content", "message"),
    [
        (lambda: b"", "not an agent"),
        (lambda: pickle.dumps(ExitOnUnpickle()), "not an agent"),
        (lambda: replace_agent_arrays(weight0=np.array([ExitOnUnpickle()])), "not an agent"),
        (lambda: build_zip_archive(**{"policy.pth": b""}), "Stable-Baselines3 model"),
        (lambda: build_zip_archive(big=bytes(60_000_000)), "at most 50 MB"),
        (lambda: replace_agent_arrays(bias1=np.full(64, np.nan, np.float32)), "weights are corrupt"),
        (lambda: replace_agent_arrays(weight0=np.zeros((64, 2), np.float32)), "weights are corrupt"),
        (lambda: replace_agent_arrays(description=np.frombuffer(b'{"version": 2}', np.uint8)), "newer release"),
    ],
)
def test_parse_agent_rejects_invalid_file(build_content, message):
    with pytest.raises(pricing.InputError, match=message):
        parse_agent(build_content())


@fuzz(
    st.integers(0, len(AGENT_BYTES) - 1) | st.integers(len(AGENT_BYTES) - 500, len(AGENT_BYTES) - 1),
    st.integers(1, 255),
)
def test_corrupt_agent_file_is_rejected_or_parses_unchanged(index, xor_mask):
    content = bytearray(AGENT_BYTES)
    content[index] ^= xor_mask
    try:
        stored = parse_agent(bytes(content))
    except pricing.InputError as error:
        assert str(error)
    else:
        assert stored.to_bytes() == parse_agent(AGENT_BYTES).to_bytes()
