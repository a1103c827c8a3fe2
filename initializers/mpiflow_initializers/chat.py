"""A message in the forms of Slack and Microsoft Teams.

All text goes into elements that neither service reads as markup: Slack's rich text, and an Adaptive Card's TextRun.
So a line of a log cannot mention anyone, or pose as a link.
"""

import json
import re
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

Json = dict[str, Any]
_SLACK = re.compile(r"hooks\.slack(-gov)?\.com/services/")
_TEAMS = re.compile(
    r"[^/]+\.webhook\.office\.com/|[^/]+\.(logic\.azure|api\.powerplatform)\.(com|us)/(.*/)?triggers/manual/"
)
"""An Office 365 connector, or a workflow. Logic Apps share those hosts, and usually give a trigger another name."""
_EMOJI = {"succeeded": ":white_check_mark:", "failed": ":x:", "cancelled": ":no_entry_sign:"}
_COLOURS = {"succeeded": "Good", "failed": "Attention", "cancelled": "Warning"}


class Link(NamedTuple):
    label: str
    url: str


class Message(NamedTuple):
    """Its texts are already short enough for both services."""

    title: str
    outcome: Literal["succeeded", "failed", "cancelled"]
    summary: str
    evidence: list[str]
    next_step: str
    facts: dict[str, str]
    link: Link | None

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = {name: value for name, value in json.loads(text).items() if name in cls._fields}
        return cls(**fields)._replace(link=fields["link"] and Link(*fields["link"]))


def format_for(url: str) -> str:
    """Slack's /triggers/ and /workflows/ take no blocks, so they get JSON."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return "json"
    place = f"{parts.hostname}{parts.path}"
    return "slack" if _SLACK.match(place) else "teams" if _TEAMS.match(place) else "json"


def for_slack(message: Message) -> Json:
    """The link is not a button, since Slack marks a button with a warning unless an app answers each click."""

    def text(words: str, *, bold: bool = False) -> Json:
        return {"type": "text", "text": words} | ({"style": {"bold": True}} if bold else {})

    def block(*elements: Json, kind: str = "rich_text_section") -> Json:
        return {"type": "rich_text", "elements": [{"type": kind, "elements": list(elements)}]}

    title = {"type": "plain_text", "text": f"{_EMOJI[message.outcome]} {message.title}"[:150], "emoji": True}
    blocks: list[Json] = [{"type": "header", "text": title}]
    if message.summary:
        blocks.append(block(text(message.summary)))
    if message.evidence:
        blocks.append(block(text("\n".join(message.evidence)), kind="rich_text_preformatted"))
    if message.next_step:
        blocks.append(block(text("Next: ", bold=True), text(message.next_step)))
    facts = [(text(f"{label}: ", bold=True), text(f"{value}\n")) for label, value in message.facts.items()]
    link = [{"type": "link", "text": message.link.label, "url": message.link.url}] if message.link else []
    blocks.append(block(*(element for fact in facts for element in fact), *link))
    preview = re.sub("[<>&]", "", message.title)  # Only notifications show it, and it is read as markup.
    return {"text": preview, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def for_teams(message: Message) -> Json:
    """A FactSet would read its values as Markdown, so each fact is a line of rich text."""

    def run(words: str, **style: Any) -> Json:
        literal = re.sub(r"\{\{(?=DATE|TIME)", "{ {", words)  # The only markup that a TextRun has.
        return {"type": "TextRun", "text": literal, **style}

    def line(*runs: Json, **layout: Any) -> Json:
        return {"type": "RichTextBlock", "inlines": list(runs), **layout}

    body = [line(run(message.title, size="Medium", weight="Bolder", color=_COLOURS[message.outcome]))]
    if message.summary:
        body.append(line(run(message.summary)))
    if message.evidence:
        lines = [line(run(text, fontType="Monospace", size="Small"), spacing="None") for text in message.evidence]
        body.append({"type": "Container", "style": "emphasis", "items": lines})
    if message.next_step:
        body.append(line(run("Next: ", weight="Bolder"), run(message.next_step)))
    facts = [line(run(f"{name}: ", weight="Bolder"), run(text), spacing="None") for name, text in message.facts.items()]
    body.append({"type": "Container", "separator": True, "items": facts})
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "msteams": {"width": "Full"},
        "body": body,
        "actions": [{"type": "Action.OpenUrl", "title": link.label, "url": link.url}] if (link := message.link) else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}
