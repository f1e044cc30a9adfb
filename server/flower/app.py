"""The ServerApp. Its run config holds `scenario`, `set`, `out` and `resume`."""

import logging
import math
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from windflower.core.errors import RunError, UserError
from windflower.server.flower.bulletins import Bulletin, BulletinHandler
from windflower.server.flower.faults import logger
from windflower.server.flower.strategy import WirelessStrategy
from windflower.server.round.federation import Outcome
from windflower.server.scenario.files import parse_value
from windflower.server.scenario.settings import Scenario

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config, handler = context.run_config, BulletinHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        if config["resume"] and not Path(str(config["out"])).is_dir():
            raise UserError(
                f"the SuperLink's host has no folder {config['out']} to continue; start the run on "
                "that host, in a folder that its SuperLink sees under the same path"
            )
        pairs = (word.partition("=") for word in shlex.split(str(config["set"])))
        strategy = WirelessStrategy(
            str(config["scenario"]),
            str(config["out"] or f"runs/flower-{context.run_id}"),
            set={key: parse_value(value) for key, _, value in pairs},
            resume=bool(config["resume"]),
        )
        strategy.summary()
        strategy.run(grid, _announcer(strategy.scenario))
        logger.info(f"finished; `windflower report {strategy.folder.path}` draws the run")
    except (UserError, RunError) as error:
        Bulletin(type(error).__name__, str(error)).publish()
        raise
    finally:
        logger.removeHandler(handler)


def _announcer(scenario: Scenario) -> Callable[[Outcome], None]:
    due, status = 0.0, ""

    def announce(outcome: Outcome) -> None:
        nonlocal due, status
        if not math.isnan(outcome.test_accuracy):
            status = f"accuracy {outcome.test_accuracy:.1%}"
        over = outcome.arrivals.elapsed_s >= scenario.timing.last_s
        rounds = outcome.round if over else scenario.rounds
        if time.monotonic() >= due or outcome.round == rounds:
            due = time.monotonic() + 0.25
            Bulletin("round", f"{outcome.round}/{rounds} {status}").publish()

    return announce
