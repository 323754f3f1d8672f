import subprocess
import sys
from decimal import Decimal

import pytest

from rflow.errors import PermanentError, TransientError
from rflow.expr import ANY, Scope, compile_value
from rflow.schemas.project.steps import Retry, Step, WaitFor
from rflow.schemas.runs import NewRun
from rflow.sinks.engine.retries import Busy, MayPass, backoff_seconds
from rflow.sinks.steps.http_call.urls import checked_headers, render_url
from rflow.sinks.steps.notify import Notify
from rflow.streams.waits.joins import NO_KEY, join_of
from tests.harness.rehearsals import rehearse
from tests.harness.runner import BOB, TOKEN, project_of, transfer

SCOPE = Scope({"x": ANY}, {"constants": {"base": "https://a.example/v1", "hosts": {"b": "b.example"}, "key": "a+b"}})


def url(template, text):
    return render_url(compile_value(template, SCOPE), {"x": text})


def rehearsed(body, outputs=None, **fields):
    project = project_of({"w": body})
    return rehearse(project, NewRun("key", project.workflows["w"], transfer(1, 5), **fields), outputs or {})


@pytest.mark.parametrize(
    ("template", "text", "expected"),
    [
        ("https://a.example/${{ x }}", "@evil.example/", "https://a.example/%40evil.example%2F"),
        ("https://a.example/?q=${{ x }}", "1&admin=1#\r\n", "https://a.example/?q=1%26admin%3D1%23%0D%0A"),
        ("https://a.example/?q=${{ x }}", "..", "https://a.example/?q=.."),
        ("${{ constants.base }}/${{ x }}?k=${{ constants.key }}", "%2e%2e", "https://a.example/v1/%252e%252e?k=a%2Bb"),
        ("https://${{ constants.hosts[x] }}/", "b", "https://b.example/"),
    ],
)
def test_text_in_a_url_stays_text(template, text, expected):
    assert url(template, text) == expected


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("${{ x }}", "https://evil.example"),
        ("https://a.example${{ x }}", ".evil.example"),
        ("https://${{ x }}/path", "evil.example"),
        *(("https://a.example/users/${{ x }}/info", text) for text in ("..", ".", "", "../admin", "..\\admin")),
        ("https://a.example/users/${{ x }}${{ x }}", "."),
    ],
)
def test_text_that_would_change_the_host_or_walk_the_path_is_refused(template, text):
    with pytest.raises(PermanentError):
        url(template, text)


@pytest.mark.parametrize("headers", [{"A": "x\r\nB: y"}, {"A": "\0"}, {"A: b\nC": "x"}, {"Content-Length": 1}, "A: b"])
def test_text_cannot_add_a_header(headers):
    with pytest.raises(PermanentError):
        checked_headers(headers)


def test_a_notification_is_retried_for_hours_and_never_more_than_ten_seconds_apart():
    step = Step("s", "notify", Notify(("hook",), compile_value("hi", SCOPE)))
    pauses = [backoff_seconds(step, attempts, TransientError()) for attempts in range(1, 10_000)]
    assert max(pauses) <= 10
    assert sum(pauses) > 20 * 3600
    assert backoff_seconds(step, 1, PermanentError()) is None
    assert backoff_seconds(step, 1, Busy("", 90)) == 90
    assert backoff_seconds(Step("s", "notify", step.action, retry=Retry(3)), 3, TransientError()) is None


def test_equal_values_have_one_join_key_whatever_their_spelling():
    project = project_of(
        {
            "w": """
            steps:
              - wait_for:
                  event:
                    {contract: Token, name: Transfer, network: main,
                     where: '${{ event.args.to == trigger.args.to and event.args.value == trigger.args.value }}'}
            """
        }
    )
    [wait] = [step.action for step in project.workflows["w"].every_step if isinstance(step.action, WaitFor)]
    key = join_of(wait).run_key({"trigger": transfer(1, Decimal("5.0"), to="0x" + "B" * 40)})
    assert key == join_of(wait).event_key(transfer(2, 5)) != join_of(wait).event_key(transfer(2, 6))
    assert join_of(wait).event_key({}) == NO_KEY


def test_a_rehearsal_renders_inputs_without_secrets_and_uses_stand_ins():
    body = """
        steps:
          - {id: call, http_call: {url: 'https://a.example/?k=${{ secrets.key }}'}}
          - {id: held, read: {contract: Token, network: main, function: balanceOf, args: ['${{ trigger.args.to }}']}}
          - {id: keep, set_state: {key: n, value: '${{ steps.held.output + 1 }}'}}
          - {id: skip, if: '${{ state.n < 0 }}', delay: 1m}
          - {id: say, notify: {channel: hook, message: '${{ steps.call.output.status }}'}}
    """
    call, held, keep, skip, say = rehearsed(body, {"held": 2**200})
    assert call["inputs"]["url"] == "https://a.example/?k=[secret]"
    assert (held["inputs"]["address"], held["inputs"]["args"]) == (TOKEN, [BOB])
    assert keep["inputs"] == {"key": "n", "value": 2**200 + 1}
    assert (skip["status"], say["status"]) == ("skipped", "unknown")


def test_a_rehearsal_goes_on_to_on_failure():
    body = """
        steps:
          - {id: bad, notify: {channel: hook, message: '${{ 1 // (trigger.args.value - 5) }}'}}
          - {delay: 1m}
        on_failure: [{notify: {channel: hook, message: '${{ error.step }}'}}]
    """
    bad, alarm = rehearsed(body)
    assert (bad["status"], alarm["inputs"]["message"]) == ("failed", "bad")
    assert [step["id"] for step in rehearsed(body, error="the filter raised")] == ["on_failure[0]"]


def test_a_rehearsal_imports_no_client():
    modules = "rflow.sinks.engine.rehearsal, rflow.sinks.steps.kinds"
    check = f"import sys, {modules}; sys.exit(bool({{'aiohttp', 'psycopg'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(("retry", "retried"), [(None, False), (Retry(2), True)])
def test_a_failure_that_may_pass_is_retried_only_on_request(retry, retried):
    step = Step("say", "notify", Notify(("log",), compile_value("", SCOPE)), retry=retry)
    assert (backoff_seconds(step, 1, MayPass("gas is dear")) is not None) == retried


def test_a_strangers_text_pings_nobody_in_a_chat_and_the_authors_does():
    project = project_of({"w": "steps: [{ delay: 1s }]"}, channels="chat: {url: 'json://127.0.0.1:1'}")
    step = Notify(("chat",), compile_value("@here ${{ x }}", SCOPE))
    inputs = step.render(project, {"x": "@everyone <!channel> [a](b)"})
    assert inputs["message"] == "@here @\u200beveryone \u2039!channel\u203a [a]\u200b(b)"
