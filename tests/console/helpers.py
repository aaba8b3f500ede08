"""An app that fails until it is fixed, messages for it, and screenshots."""

import json
import os
from pathlib import Path

import pika
from harness import Request, Response, Vhost
from playwright.sync_api import Page


class App:
    """Until `fixed`, it fails each message that has a `fail` header, as that says."""

    def __init__(self) -> None:
        self.url = ""
        self.fixed = False
        self.accepted: list[tuple[dict[str, str], str]] = []

    def answer(self, request: Request) -> Response:
        fail = json.loads(request.headers.get("Backstop-Header-fail", "null"))
        if self.fixed or not fail:
            headers = {name.lower(): value for name, value in request.headers.items()}
            self.accepted.append((headers, request.body.decode()))
            return Response(200)
        status, detail, *reason = fail
        named = {"Backstop-Reason": reason[0]} if reason else {}
        return Response(status, named, detail.encode())


def publish(
    vhost: Vhost, key: str, messages: dict[str, tuple[str, list[int | str] | None]]
) -> None:
    """Each message is an id, a body, and the app's status, detail and perhaps reason."""
    with vhost.channel() as channel:
        channel.confirm_delivery()
        for message_id, (body, fail) in messages.items():
            properties = pika.BasicProperties(
                message_id=message_id,
                content_type="application/json",
                headers={"tenant": "eu", "fail": fail},
            )
            channel.basic_publish("amq.topic", key, body, properties, mandatory=True)


def picture(page: Page, name: str) -> None:
    if directory := os.environ.get("BACKSTOP_SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(directory, f"{name}-{scheme}.png"))
