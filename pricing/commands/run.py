"""The `pricing run` command, which runs and evaluates one method."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from pricing import api
from pricing.commands.outputs import OutputFiles, format_policy_table
from pricing.methods.base import Trainer
from pricing.methods.registry import load_method
from pricing.methods.run_config import parse_options
from pricing.model.files import load_scenario
from pricing.model.scenario import Scenario
from pricing.rl.storage import load_agent
from pricing.runs.pretrained import find_pretrained_agent
from pricing.runs.results import Result
from pricing.runs.runner import evaluate_trained_method
from pricing.utils.compute_budget import BATCH_BUDGET
from pricing.utils.errors import InputError
lazy from pricing.views.policy_table import select_revenue_step


def main(args: Namespace) -> None:
    # Output from user code must not corrupt the JSON on stdout.
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        result = _run_command(args)
        output = json.dumps(result.to_summary()) if args.json else repr(result)
    print(output)


def _run_command(args: Namespace) -> Result:
    scenario, use_cache, method = load_scenario(args.scenario), not args.no_cache, load_method(args.method)
    inputs = [args.scenario, args.agent, args.method.rpartition(":")[0] or args.method]
    paths = {"agent": args.save_agent, "table": args.table}
    outputs = OutputFiles(args, paths, inputs[: 2 + method.is_user_defined], [method.code_digest])
    if args.table:
        _check_table_size(scenario, bool(args.agent) or method.is_slow or method.is_user_defined)
    stored_agent = None
    if args.agent or args.pretrained:
        if args.option:
            raise InputError("--option applies to training, and a saved agent is trained already.")
        stored_agent = load_agent(args.agent) if args.agent else find_pretrained_agent(method.name, scenario)
        result = evaluate_trained_method(stored_agent, scenario, BATCH_BUDGET, use_cache)
    else:
        if args.save_agent and not isinstance(method, Trainer):
            raise InputError(f"The method {args.method} trains no agent to save.")
        result = api.run(scenario, method, args.episodes, args.seed, parse_options(args.option), use_cache)
    if args.save_agent:
        outputs.write("agent", (stored_agent or result.stored_agent()).to_bytes())
    if args.table:
        outputs.write("table", format_policy_table(scenario, result.policy))
    return result


def _check_table_size(scenario: Scenario, uses_joint_state: bool) -> None:
    """Raise `InputError` if the policy table is too large. With `uses_joint_state`, prices depend on all stocks."""
    dynamics = scenario.dynamics
    select_revenue_step(
        scenario,
        by_typology=(dynamics.typology_count == 1 and not dynamics.targets)
        if uses_joint_state
        else not dynamics.binding_targets,
    )
