import pytest

from tests.hosts.mail import assert_mail_flows, wait_until_online
from tests.support.machines import form_mesh
from tests.support.waiting import eventually

pytestmark = pytest.mark.hosts


def test_machines_find_each_other_by_mdns_after_both_changed_address_while_off(site, lan):
    desk, laptop = form_mesh(site.machine("desk", lan), site.machine("laptop", lan))
    for machine in (desk, laptop):
        machine.run("down")
    for machine in (desk, laptop):
        address = lan.renumber(machine.host)
        assert machine.json("up")["endpoints"] == [f"{address}:7411"]
    assert_mail_flows(desk, laptop)


def test_members_that_never_met_find_each_other_by_mdns_alone(site, lan):
    elsewhere = site.lan()
    founder, desk, laptop = (site.machine(name, elsewhere) for name in ("founder", "desk", "laptop"))
    founder.run("init")
    desk.join(founder)
    desk.run("down")  # so it never hears of the laptop
    laptop.join(founder)
    founder.run("down")
    for machine in (desk, laptop):
        elsewhere.unplug(machine.host)
        lan.plug(machine.host)
    desk.run("up")
    wait_until_online(desk, laptop)
    assert_mail_flows(desk, laptop)


def test_a_second_node_on_a_host_takes_the_next_port_and_keeps_it(site, lan):
    first = site.machine("first", lan)
    second = site.machine("second", host=first.host)
    laptop = site.machine("laptop", lan)
    first.run("init")
    form_mesh(second, laptop)
    address = lan.address(first.host)
    assert [each.json("status")["endpoints"] for each in (first, second)] == [[f"{address}:7411"], [f"{address}:7412"]]

    for machine in (first, second, laptop):
        machine.run("down")
    address = lan.renumber(first.host)
    lan.renumber(laptop.host)
    assert second.json("up")["endpoints"] == [f"{address}:7412"]
    assert first.json("up")["endpoints"] == [f"{address}:7411"]
    laptop.run("up")
    assert_mail_flows(second, laptop)  # two meshes share the mDNS port
    assert first.online() == {"first"}


def test_only_addresses_that_another_machine_can_use_are_advertised(site, lan):
    desk = site.machine("desk", lan)
    for number, name in enumerate(["docker0", "br-3f9a1c2b7d4e", "virbr0", "unplugged", "br-lan"]):
        desk.host.ip(
            f"link add {name} up type veth peer name end{number}",
            f"link set end{number} {'down' if name == 'unplugged' else 'up'}",
            f"address add 172.{17 + number}.0.1/16 dev {name}",
        )
    desk.host.ip("address add 10.255.255.254/32 dev lo", f"address add fd00::5/64 dev {lan.interface} nodad")
    desk.run("init")
    expected = [f"{lan.address(desk.host)}:7411", "172.21.0.1:7411", "[fd00::5]:7411"]
    eventually(lambda: desk.status()["endpoints"] == expected)


def test_a_machine_on_two_lans_bridges_two_others(site):
    home, office = site.lan(), site.lan()
    bridge, desk, server = form_mesh(
        site.machine("bridge", home, office), site.machine("desk", home), site.machine("server", office)
    )
    assert wait_until_online(desk, server) == ["bridge"]
    sent = desk.json("send", "human@server", "straight through")
    assert eventually(lambda: desk.sent(sent["id"])["state"] == "delivered")
    assert [each["text"] for each in server.json("inbox")["messages"]] == ["straight through"]

    # It is found on each of its LANs.
    for machine in (bridge, desk, server):
        machine.run("down")
    for lan, machine in ((home, bridge), (office, bridge), (home, desk), (office, server)):
        lan.renumber(machine.host)
    for machine in (bridge, desk, server):
        machine.run("up")
    assert_mail_flows(desk, server)
