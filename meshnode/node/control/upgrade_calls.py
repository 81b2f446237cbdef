"""The call behind `meshnode upgrade`."""

import base64

from meshnode.core.addresses import machine_name
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import Call, Context


class FetchCode(Call):
    call = "fetch_code"
    machine: str

    async def run(self, context: Context) -> Report:
        node, own = context.node, context.node.world.release
        machine = node.members.now.find(machine_name(self.machine))
        await node.dialler.settled()
        code = await node.upgrader.fetch(machine)
        return {
            **code.model_dump(),
            "wheel": base64.b64encode(code.wheel).decode(),
            "machine": node.members.name(machine),
            "same": own is not None and own.id == code.id,
        }
