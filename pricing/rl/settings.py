"""Training settings and the validation of user options. The defaults are the paper's."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, TypeAdapter, ValidationError

from pricing.model.files import format_validation_error
from pricing.rl.observation import View
from pricing.utils.errors import InputError, format_suggestion

Algorithm = Literal["dqn", "a2c", "ppo"]
UnitInterval = Annotated[float, Field(strict=True, ge=0, le=1)]
ExplorationStd = Annotated[float, Field(strict=True, ge=0.001, le=10)]
# The options that each algorithm supports. Any other raises `InputError`.
_COMMON_OPTIONS = (
    "environments width sharpness reward_gain shaping stock_credit learning_rate gamma n_steps max_grad_norm"
)
_ACTOR_CRITIC_OPTIONS = "own_credit gae_lambda vf_coef ent_coef normalize_advantage"
_STEP_COUNT_OPTIONS = "learning_starts", "buffer_size", "target_update_interval"
_OPTIONS = {
    "dqn": f"{_COMMON_OPTIONS} batch_size train_freq gradient_steps learning_starts buffer_size "
    "target_update_interval tau "
    "exploration_fraction exploration_initial_eps exploration_final_eps",
    "a2c": f"{_COMMON_OPTIONS} {_ACTOR_CRITIC_OPTIONS} use_rms_prop",
    "ppo": f"{_COMMON_OPTIONS} {_ACTOR_CRITIC_OPTIONS} batch_size n_epochs clip_range clip_range_vf target_kl",
}


def _make_bounded_field(low: float, high: float) -> Any:
    return Field(strict=True, ge=low, le=high)


@dataclass(frozen=True, kw_only=True)
class SB3Settings:
    """Keyword arguments passed to Stable-Baselines3. None selects its default."""

    learning_rate: Annotated[float, _make_bounded_field(1e-9, 1)] | None = None
    gamma: UnitInterval | None = None
    batch_size: Annotated[int, _make_bounded_field(2, 100_000)] | None = None
    n_steps: Annotated[int, _make_bounded_field(1, 10_000)] | None = None
    gae_lambda: UnitInterval | None = None
    n_epochs: Annotated[int, _make_bounded_field(1, 100)] | None = None
    clip_range: UnitInterval | None = None
    vf_coef: Annotated[float, _make_bounded_field(0, 10)] | None = None
    use_rms_prop: StrictBool | None = None
    train_freq: Annotated[int, _make_bounded_field(1, 10_000)] | None = None
    gradient_steps: Annotated[int, _make_bounded_field(1, 1000)] | None = None
    learning_starts: Annotated[int, _make_bounded_field(0, 10**7)] | None = None
    buffer_size: Annotated[int, _make_bounded_field(100, 10**7)] | None = None
    target_update_interval: Annotated[int, _make_bounded_field(1, 10**7)] | None = None
    exploration_fraction: Annotated[float, _make_bounded_field(0.001, 1)] | None = None
    exploration_initial_eps: UnitInterval | None = None
    exploration_final_eps: UnitInterval | None = None
    tau: UnitInterval | None = None
    ent_coef: Annotated[float, _make_bounded_field(0, 10)] | None = None
    max_grad_norm: Annotated[float, _make_bounded_field(0.001, 10**6)] | None = None
    normalize_advantage: StrictBool | None = None
    clip_range_vf: Annotated[float, _make_bounded_field(1e-6, 10**6)] | None = None
    target_kl: Annotated[float, _make_bounded_field(1e-6, 100)] | None = None
    rms_prop_eps: UnitInterval | None = None


@dataclass(frozen=True)
class Settings(SB3Settings):
    """All training settings. Field bounds are validated only for the options passed to `apply_options`."""

    algorithm: Algorithm
    tuned: bool = False  # scaled observations and rewards, ordinal outputs, and learning rate decay
    environments: Annotated[int, _make_bounded_field(1, 4096)] = 4
    relabelling: Annotated[int, _make_bounded_field(0, 100)] = 0  # relabelled episodes for each real one
    width: Annotated[int, _make_bounded_field(1, 1024)] = 64  # of both hidden layers
    reward_gain: Annotated[float, _make_bounded_field(0.001, 1000)] | None = None
    shaping: StrictBool = False  # potential-based reward shaping toward revenue targets
    stock_credit: UnitInterval = 0.0  # initial estimate of a unit's value, for a critic that sees each step once
    own_credit: StrictBool = False  # an advantage for each typology (`difference_rewards.py`)
    critic_lambda: UnitInterval | None = None  # for the critic's targets, if it differs from `gae_lambda`
    momentum: Annotated[float, _make_bounded_field(0, 0.999)] = 0.9  # Adam's
    weight_decay: Annotated[float, _make_bounded_field(0, 10)] = 0.0  # AdamW's
    sharpness: Annotated[float, _make_bounded_field(1, 10)] = 1.0  # scale of the first layer's initial weights
    smoothness: Annotated[float, _make_bounded_field(0, 10)] = (
        1.0  # decay exponent of DQN's higher-degree basis functions
    )
    first_spread: ExplorationStd | None = None  # initial exploration std, on a price grid scaled to [-1, 1]
    last_spread: ExplorationStd | None = None
    reach: Annotated[float, _make_bounded_field(1, 100)] | None = (
        None  # bound on the absolute action mean, on that scale
    )

    @property
    def view(self) -> View:
        return "seasonal" if self.tuned else "raw"

    @property
    def joint(self) -> bool:
        return self.algorithm == "dqn"

    @property
    def steps_per_real_step(self) -> int:
        """Stable-Baselines3 counts relabelled steps too, whereas these settings count only real ones."""
        return 1 + self.relabelling

    def to_sb3_kwargs(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(SB3Settings)}
        return {
            name: value * self.steps_per_real_step if name in _STEP_COUNT_OPTIONS else value
            for name, value in values.items()
            if value is not None
        }

    @property
    def uses_adam(self) -> bool:
        return self.algorithm != "a2c" or self.use_rms_prop is False

    def compute_total_timesteps(self, episodes: int, horizon: int) -> int:
        """Return the step count for `learn`. Tuned settings round down to whole rollouts; the paper's may overrun."""
        steps, rollout_length = episodes * horizon, self.train_freq if self.algorithm == "dqn" else self.n_steps
        rollout_steps = self.environments * (rollout_length or 1)
        if rollout_steps > steps and (self.tuned or self.train_freq):
            raise InputError(f"One rollout takes {rollout_steps:,} steps, and the budget has only {steps:,}.")
        return steps - steps % rollout_steps if self.tuned else steps

    def _list_supported_options(self) -> list[str]:
        tuned_options = ["smoothness"] if self.joint else ["first_spread", "last_spread", "reach", "critic_lambda"]
        optimiser_options = ["momentum", "weight_decay"] if self.uses_adam else ["rms_prop_eps"]
        return [*_OPTIONS[self.algorithm].split(), *["relabelling", *tuned_options] * self.tuned, *optimiser_options]

    def apply_options(self, options: dict[str, Any]) -> Settings:
        known_names = [field.name for field in fields(self) if field.name not in ("algorithm", "tuned")]
        for name in options.keys() - known_names:
            raise InputError(
                f"Unknown training option '{name}'. {format_suggestion(str(name), self._list_supported_options())}"
            )
        for name in (name for name, value in options.items() if value is None):
            raise InputError(f"{name}: should have a value. Leave it out for the default.")
        try:
            _SETTINGS_ADAPTER.validate_python({"algorithm": self.algorithm} | options)
        except ValidationError as errors:
            raise InputError(format_validation_error(errors, set(known_names))) from None
        updated = replace(self, **options)
        for name in options.keys() - updated._list_supported_options():
            raise InputError(
                f"{name}: has no effect on this method. It takes: {', '.join(updated._list_supported_options())}."
            )
        return updated


_SETTINGS_ADAPTER = TypeAdapter(Settings)
