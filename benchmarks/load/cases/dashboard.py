"""The dashboard's server: many people on one log, a long list, and how soon a change shows."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import yaml
from finished_runs import copy_run, real_run
from set_up import all_at_once, fresh_space, leading_controller, settle, standing_in, start_runs
from stand_in import PRINTING
from tables import percentile, row, table, verdict

from support.api_proxy import ApiProxy
from support.cluster_runs import NO_WORKSPACE
from support.waiting import until
from support.web_api import PUBLIC_HOST, served, token_of


def measure(cluster, options):
    one_log(cluster, options)
    long_list(cluster, options)


def counted_server(stack, space):
    """The server, and the proxy that counts its requests to the cluster."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    proxy = stack.enter_context(ApiProxy(space.kubeconfig, folder))
    address = yaml.safe_load(proxy.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    options = f"--url=https://{PUBLIC_HOST}", f"--api-server={address}"
    return stack.enter_context(served(folder, "dashboard", *options)), proxy


def one_log(cluster, options):
    with fresh_space(cluster) as space, leading_controller(space), ExitStack() as stack:
        [run] = start_runs(space, standing_in(space, PRINTING), 1)
        server, proxy = counted_server(stack, space)
        viewers = [server.through_the_proxy(token_of(space.account("mpiflow-viewer"))) for _ in range(options.viewers)]
        path = f"namespaces/{space.namespace}/runs/{run}/logs"

        def follow(number):
            """As the page does: the end of the log, all of it, and then what is new, each second."""
            time.sleep(number / 5)  # Five people arrive each second.
            viewers[number].get(path, tail=500)
            page = {"cursor": "", "more": True}
            while page["more"]:
                page = viewers[number].get(path, cursor=page["cursor"], limit=10_000)
            cursor, seconds, lines = page["cursor"], [], 0
            while time.time() < end or lines <= options.seconds / 4:
                time.sleep(1)
                began = time.perf_counter()
                page = viewers[number].get(path, cursor=cursor)
                seconds.append(time.perf_counter() - began)
                cursor, lines = page["cursor"], lines + len(page["lines"])
                assert time.time() < end + 300, "No new lines came."
            return seconds

        settle()
        end = time.time() + len(viewers) / 5 + options.seconds
        began, polls, _ = all_at_once(len(viewers), follow)
        per_second = 1 / (time.time() - began)
        kinds = Counter(map(kind_of, proxy.requests))
    table(f"{len(viewers)} people, each with their own token, follow one log:", "Figure", "mpiflow", "Target")
    row("Log streams opened", kinds["stream"], verdict(kinds["stream"] == 1, "1"))
    row("Watches opened, each for a minute", kinds["watch"], "")
    row("Reviews of logins and rights, a second", f"{kinds['review'] * per_second:.1f}", "")
    row("Other requests, a second", f"{kinds['other'] * per_second:.1f}", "")
    row("A poll, p95", f"{percentile([each for own in polls for each in own], 0.95) * 1000:.0f} ms", "")


def kind_of(request):
    marks = {"follow=true": "stream", "watch=true": "watch", "/selfsubject": "review"}
    return next((kind for mark, kind in marks.items() if mark in request), "other")


def long_list(cluster, options):
    space = cluster.new_space(config=NO_WORKSPACE)
    copy_run(real_run(cluster), space, range(options.runs))
    with leading_controller(space), ExitStack() as stack:
        api = counted_server(stack, space)[0].through_the_proxy(token_of(space.kubeconfig))
        path, lists, changes = f"namespaces/{space.namespace}/runs", [], []
        api.get("session")
        settle()
        for _ in range(21):
            began = time.perf_counter()
            items = api.get(path)["items"]
            assert len(items) == options.runs
            lists.append(time.perf_counter() - began)
        for gone in items[:20]:
            space.client().backend.delete(gone["run"])
            began = time.perf_counter()
            until(lambda gone=gone: gone not in api.get(path)["items"], "the list to change")
            changes.append(time.perf_counter() - began)
    table(f"Seconds for the API to list {options.runs:,} runs:", "Figure", "mpiflow", "Target")
    row("For the first person", f"{lists[0]:.2f}", verdict(lists[0] < 3, "3"))
    row("After that, p95 of 20", f"{percentile(lists[1:], 0.95):.2f}", "")
    seconds = percentile(changes, 0.95)
    row("Until it shows a change, p95 of 20", f"{seconds:.2f}", verdict(seconds < 1, "1, as the page asks each second"))
