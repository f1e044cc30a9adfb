"""Arguments that several commands share."""

from typing import Annotated, Any

import typer

from windflower.core.errors import UserError

ScenarioName = Annotated[str, typer.Argument(help="A preset's name, or a TOML file.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one key; may be repeated."),
]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Cores to use. Default: all.")]


def split_assignment(text: str, option: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals and value.strip()):
        raise UserError(f"{option} {text}: write KEY=VALUE, as in {option} network.devices=20")
    return key.strip(), value.strip()


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from windflower.server.scenario.files import parse_value

    pairs = (split_assignment(text, "--set") for text in assignments or ())
    return {key: parse_value(value) for key, value in pairs}
