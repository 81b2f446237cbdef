"""Mail becomes read only once its handler has succeeded, whatever happens to the handler, its process or the node."""

import asyncio
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import meshnode
from tests.api.looking import address, await_listening, await_state, texts
from tests.support.refusals import refused
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.nodes


class Enough(Exception):
    """Ends a `serve`."""


def test_a_block_that_raises_leaves_its_page_unread_and_no_other_reader_gets_it_meanwhile(ci, api):
    sent = ci.send(address(api), "fragile")

    def fail():
        with api.reading() as page:
            assert (texts(page), texts(api.inbox())) == (["fragile"], [])
            raise Enough

    with pytest.raises(Enough):
        fail()
    assert api.thread(sent["id"])["messages"][0]["state"] == "unread"
    with api.reading() as page:
        assert texts(page) == ["fragile"]
    assert api.thread(sent["id"])["messages"][0]["state"] == "read"
    await_state(ci, sent, "read")


def test_serve_goes_on_with_the_message_that_failed(ci, api):
    for text in ("first", "bad", "last"):
        ci.send(address(api), text)
    seen = []

    def fail_once(message):
        seen.append(message["text"])
        if seen == ["first", "bad"]:
            raise Enough

    with pytest.raises(Enough):
        api.serve(fail_once)
    meshnode.Client(api.name, home=api.home).serve(fail_once, wait=0)
    assert (seen, texts(api.inbox())) == (["first", "bad", "bad", "last"], [])


def test_serve_refuses_an_async_handler_and_keeps_its_mail(ci, api):
    async def never_run(message):
        pass

    ci.send(address(api), "kept")
    with pytest.raises(TypeError, match=r"AsyncClient\.serve"):
        api.serve(never_run, wait=0)
    assert texts(api.inbox()) == ["kept"]


def test_a_process_that_is_killed_in_its_handler_leaves_the_mail_unread(ci, api, laptop):
    ci.send(address(api), "survives")
    bot = f"import meshnode; meshnode.Client({api.name!r}).serve(lambda message: input(message['text'] + '\\n'))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", bot], env=laptop.env, **pipes) as process:
        assert process.stdout.readline() == b"survives\n"
        process.kill()
    assert texts(api.inbox(wait=PATIENCE)) == ["survives"]


def test_waits_outlast_a_restart_and_the_repeated_send_makes_no_second_message(agent, desk):
    asker, answerer, reader, watcher = (agent(desk) for _ in range(4))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(asker.send, address(answerer), "Only once?", wait=PATIENCE)
        reading, watching = pool.submit(reader.inbox, wait=PATIENCE), pool.submit(watcher.wait, PATIENCE)
        answerer.wait(PATIENCE)
        await_listening(reader)
        await_listening(watcher)
        desk.kill()

        (question,) = answerer.inbox()["messages"]
        answerer.reply(question["id"], "Once")
        answerer.send([address(reader), address(watcher)], "After the restart")
        assert asking.result()["reply"]["text"] == "Once"
        assert (texts(reading.result()), watching.result()["unread"]) == (["After the restart"], 1)
    assert (len(asker.sent()["messages"]), texts(answerer.inbox())) == (1, [])


def test_serve_handles_mail_once_though_the_node_dies_under_the_handler(agent, ci, desk):
    bot, seen = agent(desk), []
    sent = ci.send(address(bot), "once")
    bot.serve(lambda message: (seen.append(message["text"]), desk.kill()), wait=0)
    assert seen == ["once"]
    await_state(ci, sent, "read")


def test_serve_waits_while_the_node_is_stopped_and_paused_where_other_calls_are_refused(agent, ci, desk):
    def end_with_it(message):
        raise Enough(message["text"])

    bot = agent(desk)
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(bot.serve, end_with_it, wait=2 * PATIENCE)
        await_listening(bot)
        desk.run("pause")
        try:
            desk.run("down")
            with refused("stopped", saying="meshnode up"):
                bot.serve(end_with_it, wait=0)
        finally:
            desk.run("up")
            with refused("paused"):
                bot.inbox(wait=math.inf)
            desk.run("resume")
        ci.send(address(bot), "Still there?")
        assert repr(serving.exception()) == "Enough('Still there?')"


def test_a_handler_that_would_not_run_makes_no_mail_read(ci, api):
    def generator(message):
        yield message

    ci.send(address(api), "unseen")
    with pytest.raises(TypeError, match="must not yield"):
        api.serve(generator, wait=0)
    with pytest.raises(TypeError, match="async def"):
        asyncio.run(meshnode.AsyncClient(api.name, home=api.home).serve(lambda message: None, wait=0))
    assert texts(api.inbox()) == ["unseen"]


def test_a_wait_outlasts_a_node_that_is_stopped_and_started(ci, api, laptop):
    to = address(api)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.inbox, wait=PATIENCE)
        await_listening(api)
        laptop.run("down")
        laptop.run("up")
        ci.send(to, "after the restart")
        assert texts(waiting.result()) == ["after the restart"]
