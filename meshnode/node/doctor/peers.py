"""What a survey of the other members shows: who is out of reach, and whose clock or version differs."""

import re
from collections.abc import Iterator

from meshnode.core import limits
from meshnode.core.wording import Check, age_in_words
from meshnode.net.frames import Vitals
from meshnode.node.doctor.network import ALLOW_ON_MACOS
from meshnode.node.doctor.survey import Visit

_SET_CLOCK = "`sudo timedatectl set-ntp true`, or on macOS `sudo systemsetup -setusingnetworktime on`"


def members(visits: list[Visit]) -> Iterator[Check]:
    if reached := [visit.name for visit in visits if not visit.problem]:
        yield Check("members", True, f"This machine reaches {', '.join(reached)}.")
    elif not visits:
        yield Check("members", True, "This machine is alone in its mesh. `meshnode invite` adds another.")
    for name, problem in [(visit.name, visit.problem) for visit in visits if visit.problem]:
        cure = (
            f"If {name} is off, its mail waits for it. If it is on, run `meshnode doctor` there, or give its address "
            f"with `meshnode config addresses.{name} HOST`. If it is gone for good, `meshnode remove {name}`."
        )
        if "No route to host" in problem:  # which is also how macOS denies the local network
            cure += f" {ALLOW_ON_MACOS}"
        yield Check("members", False, f"{name} can't be reached: {problem}.", cure)


def clocks(visits: list[Visit]) -> Iterator[Check]:
    asked = [visit for visit in visits if visit.vitals]
    apart = [visit for visit in asked if abs(visit.ahead) > limits.CLOCK_SKEW]
    leads = [visit.ahead for visit in apart]
    if not apart:
        agreeing = ", ".join(visit.name for visit in asked)
        yield Check("clocks", True, f"The clock agrees with {agreeing}." if asked else "No member's clock can be read.")
    elif len(apart) == len(asked) > 1 and max(leads) - min(leads) <= limits.CLOCK_SKEW:
        detail = f"This machine's clock is {_offset(-leads[0])} those of {', '.join(visit.name for visit in apart)}."
        yield Check("clocks", False, detail, f"Run {_SET_CLOCK}.")
    else:
        for visit in apart:
            where = visit.name if len(apart) < len(asked) else "whichever is wrong"
            detail = f"The clock of {visit.name} is {_offset(visit.ahead)} this machine's."
            yield Check("clocks", False, detail, f"On {where}, run {_SET_CLOCK}.")


def versions(visits: list[Visit], own: Vitals, own_name: str) -> Iterator[Check]:
    theirs = {visit.name: visit.vitals for visit in visits if visit.vitals}
    differing = {name: each.version for name, each in theirs.items() if _numbers(each.version) != _numbers(own.version)}
    for name, version in differing.items():
        newer = _numbers(version) > _numbers(own.version)
        cure = (
            f"Run `meshnode upgrade --from {name}`."
            if newer
            else f"On {name}, run `meshnode upgrade --from {own_name}`."
        )
        yield Check("versions", False, f"{name} runs {version}, and this machine {own.version}.", cure)
    if theirs and not differing:
        other_code = ", ".join(name for name, each in theirs.items() if each.code != own.code)
        remark = f" The code of {other_code} is another state of that version." if other_code else ""
        yield Check("versions", True, f"Version {own.version} also runs on {', '.join(theirs)}.{remark}")


def _offset(ahead: float) -> str:
    return f"{age_in_words(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'}"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
