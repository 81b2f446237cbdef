"""An agent didn't wake, and its owner does only what `doctor` says."""

import pytest

from tests.clients.gemini_cli import GeminiCli
from tests.journeys.advice import doctors_advice, follow
from tests.support.waiting import eventually

pytestmark = pytest.mark.clients


def test_claude_code_is_cured_of_one_cause_after_another(workstation):
    desk = workstation("desk")
    desk.run("init")
    early = desk.launch("api")
    eventually(lambda: "manual mode" in early.screen())
    advice = doctors_advice(desk, status=1)
    early.exit()  # first, since one that is still starting may take up a new plugin
    follow(desk, advice, "connect")

    (account := desk.folder / "accounts" / "work").mkdir(parents=True)
    elsewhere = desk.launch("api", config_dir=account)
    eventually(lambda: "manual mode" in elsewhere.screen())
    advice = doctors_advice(desk)
    assert f"open without meshnode in {desk.projects}/api (pid {elsewhere.pid})" in advice
    elsewhere.exit()
    connected = follow(desk, advice, "connect", FOLDER=str(account))
    follow(desk, connected.stdout, "connect")  # with no terminal, the tools were not pre-allowed
    api = desk.open("api", config_dir=account)
    api.settle()
    assert doctors_advice(desk) == ""

    for cause, status, cure in [("detach api", 0, "attach"), ("pause", 1, "resume"), ("down", 1, "up")]:
        desk.run(*cause.split())
        follow(desk, doctors_advice(desk, status), cure)

    desk.run("attach", "api", "--strict")
    question = desk.json("send", "api", "question 1")["id"]
    eventually(lambda: desk.sent(question)["state"] == "held")
    follow(desk, doctors_advice(desk), "approve", ID=question)
    eventually(lambda: "question 1" in api.model.texts())


def test_gemini_has_no_waiter_until_it_is_prompted(workstation):
    desk = workstation("desk")
    gemini = GeminiCli(desk)
    desk.run("init")
    desk.run("connect", "--yes")
    docs = gemini.open("docs", prompted=False)
    desk.run("send", "docs", "question 1")
    advice = doctors_advice(desk)
    assert ("Prompt it once" in advice, "without meshnode" in advice) == (True, False)
    docs.type("good morning")
    eventually(lambda: "question 1" in docs.model.texts())
