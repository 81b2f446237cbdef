from tests.support.waiting import eventually


def test_a_stolen_laptop_is_shut_out_with_the_machine_that_the_thief_has_added(mesh, machine):
    desk, laptop, server = mesh("desk", "laptop", "server")
    server.run("down")
    (thief := machine("thief")).join(laptop)
    eventually(lambda: desk.online() == {"desk", "laptop", "thief"})

    asked = desk.run("remove", "laptop", status=1).stderr
    assert "laptop admitted thief" in asked
    assert "add --with-invited" in asked
    done = desk.run("remove", "laptop", "--with-invited", "--yes").stdout
    assert "Removed laptop, thief." in done
    assert "Turn on server soon" in done

    server.run("up")
    eventually(lambda: [each["name"] for each in server.peers()["machines"]] == ["server", "desk"])
    for stolen in (laptop, thief):
        eventually(lambda stolen=stolen: stolen.status()["role"] == "removed")
        assert "was removed" in stolen.run("send", "human@desk", "hello", status=1).stderr
