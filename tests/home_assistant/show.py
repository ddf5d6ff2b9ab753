"""Runs Home Assistant's core and MQTT integration on a broker, and prints all entities whenever one changes.

usage: show.py CONFIG_FOLDER BROKER_PORT HTTP_PORT
"""

import asyncio
import json
import sys

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.helpers import device_registry, entity_registry
from homeassistant.setup import async_setup_component


def show(hass):
    entities, devices, found = entity_registry.async_get(hass), device_registry.async_get(hass), {}
    for state in hass.states.async_all():
        if entry := entities.async_get(state.entity_id):
            text = " ".join(filter(None, [state.state, state.attributes.get("unit_of_measurement")]))
            found.setdefault(devices.async_get(entry.device_id).name, {})[entry.original_name] = text
    print(json.dumps(found), flush=True)


async def main(folder, broker_port, http_port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    config = {"http": {"server_host": "127.0.0.1", "server_port": int(http_port)}}
    for component in ("homeassistant", "http", "mqtt"):
        assert await async_setup_component(hass, component, config), component
    hass.bus.async_listen("state_changed", core.callback(lambda _: show(hass)))
    await hass.async_start()
    if not hass.config_entries.async_entries("mqtt"):
        flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
        broker = {"broker": "127.0.0.1", "port": int(broker_port)}
        await hass.config_entries.flow.async_configure(flow["flow_id"], broker)
    print("is running", file=sys.stderr, flush=True)
    await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
