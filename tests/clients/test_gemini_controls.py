import pytest

from meshnode.clients.gemini import settings
from meshnode.clients.gemini.connect import refresh
from tests.support.waiting import eventually

pytestmark = pytest.mark.clients


def test_a_yolo_session_says_so_before_it_reads_and_takes_the_variable(gemini):
    desk = gemini.machine
    desk.run("connect", "gemini", "--yes")
    api = gemini.open("api", "--yolo", prompted=False, MESHNODE_ATTACH="prompt")
    (session,) = desk.json("sessions")["sessions"]
    assert (session["mode"], session["attachment"]) == ("bypass", "prompt")

    desk.run("down")
    api.call("inbox")
    eventually(lambda: "nothing was read or sent" in api.model.results())


def test_an_upgrade_adds_the_hook_before_our_tools(gemini):
    desk = gemini.machine
    desk.run("connect", "gemini", "--yes")
    sound = gemini.settings.read_text()
    gemini.settings.write_text(sound.replace(settings.EVENTS["BeforeTool"], "^run_shell_command$"))

    refresh(desk.home)

    assert gemini.settings.read_text() == sound
