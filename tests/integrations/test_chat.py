"""The webhook's messages for Slack and Teams, as a server on loopback gets them."""

import json

import pytest

from integrations.test_webhook import ended, server  # noqa: F401
from mpiflow import MPIJob
from mpiflow.integrations.webhook import task
from mpiflow.model.status import Collection, Diagnosis, Phase
from mpiflow_initializers.chat import format_for
from mpiflow_initializers.tasks.webhook import run_task
from support.local_runs import failure_of

PAGE = "https://mpiflow.example/ns/ml/runs/nightly-abc"
MARKUP = "<!channel> <@U1> <at>Ada</at> [docs](https://other.example) <https://other.example|docs> *b* {{DATE(2017)}}"


@pytest.fixture(params=["slack", "teams"])
def form(request):
    return request.param


@pytest.fixture
def post(server, form):  # noqa: F811
    def post(phase, dashboard=PAGE, **fields):
        record = ended({"url": server.url, "format": form}, phase, context={"namespace": "ml"}, **fields)
        run_task(task(record.job.webhook, record, dashboard))
        return server.posts[-1][2]

    return post


def elements(body):
    if isinstance(body, dict):
        yield body
    for inner in body.values() if isinstance(body, dict) else body if isinstance(body, list) else ():
        yield from elements(inner)


def words(body):
    return "".join(each["text"] for each in elements(body) if each.get("type") in ("text", "plain_text", "TextRun"))


def links(body):
    return [each["url"] for each in elements(body) if "url" in each]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.slack.com/services/T0/B0/x\n", "slack"),
        ("https://hooks.slack.com/triggers/T0/1/x", "json"),
        ("https://prod-1.westus.logic.azure.com:443/workflows/1/triggers/manual/paths/invoke?sig=x", "teams"),
        ("https://a.b.environment.api.powerplatform.com:443/powerautomate/workflows/1/triggers/manual/paths/", "teams"),
        ("https://prod-1.westus.logic.azure.com/workflows/1/triggers/request/paths/invoke", "json"),
        ("https://corp.webhook.office.com/webhookb2/x", "teams"),
        ("https://ci.example/hooks.slack.com/services/x", "json"),
        ("https://hooks.slack.com.ci.example/services/x", "json"),
        ("https://[", "json"),
    ],
)
def test_the_format_follows_the_url(url, expected):
    assert format_for(url) == expected


def test_a_failure_has_its_diagnosis_its_next_step_and_the_dashboards_link(post):
    fields = {"summary": "rank 5 ran out of memory", "evidence": ["OOMKilled at 64Gi"], "next_step": "Raise it."}
    diagnosis = Diagnosis(kind="host-oom", checkpoint="s3://out/step-4000", **fields)

    body = post(Phase.FAILED, diagnosis=diagnosis, origin={"report": "https://airflow.example/report"})

    for expected in (
        "nightly-abc failed: host-oom",
        "rank 5 ran",
        "OOMKilled",
        "Next: Raise it.",
        "s3://out/step-4000",
    ):
        assert expected in words(body)
    assert links(body) == [PAGE]


@pytest.mark.parametrize(
    ("origin", "link", "text"),
    [
        ({"report": "https://airflow.example/report"}, ["https://airflow.example/report"], "Model: s3://out/model"),
        ({"report": "s3://out/report.html"}, [], "Report: s3://out/report.html"),
        ({}, [], "Report: mpiflow report nightly-abc -n ml"),
    ],
)
def test_with_no_dashboard_a_success_points_to_its_report(post, origin, link, text):
    body = post(
        Phase.SUCCEEDED, None, origin=origin, metrics={"loss": 0.25}, collection=Collection(model="s3://out/model")
    )

    assert links(body) == link
    assert text in words(body)
    assert "loss 0.25" in words(body)
    assert all(each["text"] for each in elements(body) if "text" in each)


def test_a_users_text_is_only_in_elements_that_are_not_read_as_markup(post):
    diagnosis = Diagnosis(kind="application-error", summary=MARKUP, evidence=[MARKUP], next_step=MARKUP)

    body = post(Phase.FAILED, diagnosis=diagnosis, metrics={MARKUP: 1}, origin={"dag": MARKUP}, warnings=[MARKUP])

    holders = [each for each in elements(body) if any("<!channel>" in v for v in each.values() if isinstance(v, str))]
    assert len(holders) == 6
    assert {each.get("type") for each in holders} in ({"text"}, {"TextRun"})
    assert not any("{{DATE" in each["text"] for each in holders if each["type"] == "TextRun")
    assert links(body) == [PAGE]


@pytest.mark.parametrize("letter", ["x", "\U0001f600", '"'])
def test_long_text_is_cut_to_the_services_limits_and_keeps_both_ends(post, letter):
    long = f"first{letter * 20_000}last"
    diagnosis = Diagnosis(
        kind="k" * 200, summary=long, evidence=[long] * 40, next_step=long, checkpoint=long, suspect_node=long
    )
    fields = {
        "metrics": {long: 1},
        "origin": {"dag": long},
        "warnings": [long],
        "submitted_by": long,
        "cancelled_by": long,
    }

    body = post(Phase.FAILED, diagnosis=diagnosis, collection=Collection(model=long), **fields)

    assert len(json.dumps(body)) < 16_000
    for each in elements(body):
        assert len(each.get("text", "")) <= (150 if each.get("type") == "plain_text" else 3000)
    assert "lastNext: first" in words(body)
    assert "33 more lines" in words(body)


@pytest.mark.parametrize("form", ["slack"])
def test_slack_gets_plain_text_if_it_refuses_the_blocks(post, server):  # noqa: F811
    server.statuses = [400]

    body = post(Phase.FAILED, diagnosis=Diagnosis(kind="hang", summary="<!channel>"))

    assert "blocks" not in body
    assert body["text"].startswith("nightly-abc failed: &lt;!channel&gt;")


def test_a_real_run_posts_in_the_format_that_an_override_chose(client, server):  # noqa: F811
    job = MPIJob(name="a", command="exit 3", webhook=server.url).with_overrides(["webhook.format=teams"])

    diagnosis = failure_of(client.submit(job)).diagnosis

    [(_, _, body)] = server.posts
    [attachment] = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert diagnosis.next_step in words(attachment["content"])
