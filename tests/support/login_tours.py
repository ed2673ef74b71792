"""Runs the Java and kafkajs programs that produce and consume by each way of logging in."""

import os
import subprocess

from support import tools


def java():
    return tools.java_client(tools.CLIENTS / "LoginTour.java")


def kafkajs():
    return tools.kafkajs_client(tools.CLIENTS / "kafkajs_login_tour.js")


def tour(client, broker, user, token, count, *mechanisms, **variables) -> dict[str, list[int]]:
    command = [*client(), broker.address, user.login, user.password, token, str(count), *mechanisms]
    env = os.environ | {"KAFKAJS_NO_PARTITIONER_WARNING": "1"} | variables
    printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=120, check=True).stdout
    return {name: list(map(int, numbers)) for name, *numbers in map(str.split, printed.splitlines())}
