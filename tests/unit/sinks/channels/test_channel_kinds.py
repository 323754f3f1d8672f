import re
import subprocess
import sys

import pytest

from rflow.errors import UserError
from rflow.ops.kinds import registered_kinds
from rflow.schemas.project.loader.editor_schema import editor_schema
from rflow.schemas.runs import NewRun
from rflow.sinks.channels.delivery.text import inert
from tests.harness.rehearsals import rehearse
from tests.harness.runner import project_of, transfer

CHANNELS = {
    "slack": "{slack: 'http://127.0.0.1:1/services/T/B/x'}",
    "discord": "{discord: 'http://127.0.0.1:1/api/webhooks/1/x'}",
    "telegram": "{telegram: {token: '1:abcd', chat: 5, endpoint: 'http://127.0.0.1:1'}}",
    "pagerduty": "{pagerduty: {key: abcdabcd, endpoint: 'http://127.0.0.1:1'}}",
    "apprise": "{url: 'json://127.0.0.1:1'}",
}


def load(channel="{console: true}", notify="channel: c, message: hi"):
    return project_of({"w": f"steps: [{{notify: {{{notify}}}}}]"}, channels=f"c: {channel}")


def inputs_of(project, value):
    [step] = rehearse(project, NewRun("key", project.workflows["w"], transfer(1, to=value)))
    return step["inputs"]


def text_for(kind, template, value):
    template = template.replace("VALUE", "${{ trigger.args.to }}")
    return inputs_of(load(CHANNELS[kind], f"channel: c, message: '{template}'"), value)["message"]


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_strangers_mentions_and_links_are_inert_and_the_authors_are_kept(kind):
    own = "<!channel> @here <https://example.org|a> [b](https://example.org) <b>c</b> "
    value = "<!channel> @everyone <@U1> <https://evil.com|x> [y](http://10.1.2.3) www.evil.com evil\u3002com tg://z"
    text = text_for(kind, own + "VALUE", value)
    assert text.startswith(own)
    assert not re.search(r"@\w|://|evil\W?com|www\.|10\.1", text.removeprefix(own))
    if kind != "pagerduty":  # which shows text as it is
        assert not re.search(r"(?<!\\)<", text.removeprefix(own))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("slack", "\u2217a\u2217 \u02cdb\u02cd c_d \u02cb &amp; /e"),
        ("discord", r"\*a\* \_b\_ c\_d " + "\u02cb & /e"),
        ("telegram", "*a* _b_ c_d ` &amp; /\u200be"),
    ],
)
def test_a_strangers_formatting_is_shown_as_text(kind, expected):
    assert text_for(kind, "VALUE", "*a* _b_ c_d ` & /e") == expected


@pytest.mark.parametrize("text", ["1,234.56", "USDC.e", "0x" + "ab" * 32, "Sold. Then bought.", "v1.2.3"])
def test_ordinary_values_are_left_alone(text):
    assert inert(text) == text


def test_two_values_cannot_spell_a_link_together():
    assert text_for("slack", "VALUEVALUE", "com evil.") == "com evil[.]com evil."


def test_a_text_that_the_author_wrote_into_an_expression_is_trusted():
    assert text_for("slack", '${{ "<!here>" if trigger.args.value > 0 else "" }}', "") == "<!here>"


@pytest.mark.parametrize(
    ("kind", "limit"), [("slack", 4000), ("discord", 2000), ("telegram", 4096), ("pagerduty", 1024)]
)
def test_a_long_value_is_cut_and_the_authors_words_after_it_stay(kind, limit):
    text = text_for(kind, "VALUE see the runbook", "x" * 5100)
    assert (len(text), text[-18:]) == (limit, "x\N{HORIZONTAL ELLIPSIS} see the runbook")


def test_a_rehearsal_shows_the_channels_the_severity_and_the_incident():
    notify = "channel: [c, log, c], message: hi, severity: Warning, incident: 'a-${{ trigger.args.to }}', resolve: true"
    expected = {"channel": ["c", "log"], "message": "hi", "severity": "warning", "incident": "a-b", "resolve": True}
    assert inputs_of(load(notify=notify), "b") == expected


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"channel": "{url: 'slak://S3CRET/b/c'}"}, "no service `slak://`.*slack"),
        ({"channel": "{url: 'tgram://S3CRET'}"}, "cannot use this tgram:// URL"),
        ({"channel": "{webhook: 'https://hooks.slack.com/services/T/B/S3CRET'}"}, "Write `slack:`"),
        ({"channel": "{webhook: 'https://discord.com/api/webhooks/1/S3CRET'}"}, "Write `discord:`"),
        ({"channel": "{webhook: 'http://a', secret: whsec_S3CRET123}"}, "not base64"),
        ({"channel": "{slack: S3CRET}"}, "must be a URL"),
        ({"channel": "{telegram: S3CRET}"}, "must be a mapping with the keys token, chat"),
        ({"channel": "{telegram: {token: S3CRET, chat: 1}}"}, "a bot's token"),
        ({"channel": "{telegram: {token: '1:S3CRET'}}"}, "chat: is required"),
        ({"channel": "{pagerduty: 'S3CRET key'}"}, "integration key"),
        ({"channel": "{console: true, fallback: lgo}"}, "unknown channel `lgo`"),
        ({"channel": "{console: true, fallback: c}"}, "another channel"),
        ({"channel": "{console: true, fallback_after: 1m}"}, "needs `fallback`"),
        ({"notify": "channel: [], message: hi"}, "at least one channel"),
        ({"notify": "channel: [c, lgo], message: hi"}, "unknown channel `lgo`"),
        ({"notify": "channel: c, message: hi, severity: warn"}, "not a severity.*warning"),
        ({"notify": "channel: c, message: hi, resolve: true"}, "needs `incident`"),
        ({"notify": "channel: c, message: hi, incident: a, resolve: maybe"}, "true or false"),
    ],
)
def test_a_mistake_is_named_at_load_and_quotes_no_secret(wrong, words):
    with pytest.raises(UserError, match=words) as raised:
        load(**wrong)
    assert "S3CRET" not in str(raised.value)


def test_the_editor_schema_has_every_channel_and_the_keys_of_notify():
    shapes = editor_schema(registered_kinds())["$defs"]
    assert {"slack", "discord", "telegram", "pagerduty", "fallback", "secret"} <= shapes["Channel"]["properties"].keys()
    assert {"severity", "incident", "resolve"} <= shapes["Notify"]["properties"].keys()


def test_loading_every_kind_of_channel_imports_no_client():
    text = "name: a\nchannels:" + "".join(f"\n  {name}: {each}" for name, each in CHANNELS.items())
    check = f"""
import sys, pathlib
from rflow.ops.kinds import registered_kinds
from rflow.schemas.project.loader.project import read_project
read_project({text!r}, pathlib.Path("rflow.yaml"), {{}}, registered_kinds())
sys.exit(" ".join({{"aiohttp", "psycopg", "aiokafka", "eth_account"}} & set(sys.modules)) or 0)
"""
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
