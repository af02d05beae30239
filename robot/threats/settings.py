"""The settings that name a threat: `--norm` and `--eps`, or `--threat`."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, model_validator

from robot.base.errors import RobotError
from robot.base.fields import Radii
from robot.base.records import Record
from robot.threats.balls import Ball, Norm
from robot.threats.spelling import ALL, as_text, read_threat, survey
from robot.threats.threat import Threat


def norm_name(value: Any) -> Any:
    """Turn spellings such as `L-inf` and `2` into `linf` and `l2`."""
    spelled = re.sub(r"[-_ ]", "", str(value).lower()).removeprefix("l")
    return {"inf": "linf", "infinity": "linf", "2": "l2"}.get(spelled, value)


_Spelling = Annotated[str | tuple[str, ...], BeforeValidator(as_text)]


class DefaultRadii(Record):
    linf: PositiveFloat = 8 / 255
    l2: PositiveFloat = 0.5


class ThreatSettings(Record):
    model_config = ConfigDict(serialize_by_alias=True)

    norm: Annotated[Norm, BeforeValidator(norm_name)] = "linf"
    eps: Radii | None = None
    default_eps: DefaultRadii = DefaultRadii()
    spelled_threat: _Spelling | None = Field(None, alias="threat")
    """Users write this key as `threat`. It takes the place of the ball. A list is a union."""

    @model_validator(mode="after")
    def _names_one_threat(self) -> Self:
        if self.norm == "linf" and (eps := self.radii[-1]) > 1:
            raise ValueError(
                f"--eps {eps:g} exceeds the whole pixel range, since radii are measured on pixels "
                f"in 0..1. Did you mean {eps:g}/255?"
            )
        if self.spelled_threat and (self.eps is not None or self.norm != "linf"):
            raise ValueError(
                "--threat takes the place of --eps and --norm. Give one or the other, or name the "
                "radius as one more threat, such as --threat linf=8/255."
            )
        return self

    @property
    def radii(self) -> tuple[float, ...]:
        if self.eps is None:
            return (getattr(self.default_eps, self.norm),)
        return self.eps if isinstance(self.eps, tuple) else (self.eps,)

    @property
    def ball(self) -> Ball:
        """The ball of the largest radius."""
        named = self.threat.ball if self.spelled_threat else None
        return named or Ball(self.norm, float(self.radii[-1]))

    @property
    def threat(self) -> Threat:
        if self.spelled_threat == ALL:
            return survey(**dict(self.default_eps))
        return read_threat(self.spelled_threat) if self.spelled_threat else self.ball

    @property
    def is_default(self) -> bool:
        """Whether the user has named neither a radius nor a threat."""
        return self.eps is None and not self.spelled_threat

    def describe(self, is_models_own: bool = False) -> str:
        """Describe the threat, and say where a default radius came from."""
        text = self.threat.describe()
        if is_models_own:
            return f"{text}, at which it was hardened"
        if not self.is_default:
            return text
        is_usual = getattr(DefaultRadii(), self.norm) == self.ball.eps
        return f"{text}, the {'default' if is_usual else 'preset radius'}; --eps sets another"

    def check_trainable(self, command: str) -> None:
        """Refuse a threat that the command cannot make tests for, or train against."""
        if len(self.radii) > 1:
            raise RobotError(
                f"{command} takes one --eps, with a decimal point. For a curve, use evaluate."
            )
        if self.threat.eps == 0:
            raise RobotError("--eps 0 allows no attack, so there is nothing to harden against.")
        if self.threat == Ball("linf", 1):
            raise RobotError("--eps 1 lets an attack replace the whole image. Did you mean 1/255?")


def with_lone_ball(values: dict[str, Any]) -> dict[str, Any]:
    """Write `threat: linf=0.1` as `norm` and `eps`, which every command takes."""
    if not values.get("threat") or values.get("eps") is not None:
        return values
    named = ThreatSettings.parse({"threat": values["threat"]})
    if not (ball := named.threat.ball) or norm_name(values.get("norm", ball.norm)) != ball.norm:
        return values
    return {key: value for key, value in values.items() if key != "threat"} | ball.result_keys()


def stored_threat(threat: Threat) -> dict[str, Any]:
    """Return the settings by which a hardened model remembers the threat."""
    return {key: value for key, value in threat.result_keys().items() if value}


def curve_radii(
    threat: Threat, shares: Sequence[float] = (0, 0.25, 0.5, 0.75, 1, 1.25)
) -> list[float]:
    """Return the sizes of the threat at which a curve shows robustness."""
    radii = {threat.eps * share for share in shares}
    is_capped = not threat.ball or threat.ball.norm == "linf"
    return sorted(radius for radius in radii if radius <= 1 or not is_capped)
