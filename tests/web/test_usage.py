"""Usage and the cost of a draft, through the API."""

from support.usage import ago, past_run, store


def test_usage_comes_as_json_and_as_a_file_and_a_draft_has_its_cost(api, folder):
    store(folder / "home", past_run("a", ago(days=3), "training", "hung", user="=zoë"))
    (folder / "home/site.yaml").write_text("gpu_prices: 2\ndefault_timeout: 10h")

    [row] = api.get("namespaces/local/usage")["rows"]
    reply = api.request("GET", "namespaces/local/usage.csv")
    advice = api.post("namespaces/local/validate", {"job": {"workers": 3, "resources": {"gpus": 2}}})["advice"]

    assert (row["name"], row["gpu_hours"], row["wasted_cost"]) == ("=zoë", 4, 4)
    assert [row["name"] for row in api.get("usage")["rows"]] == ["local"]
    assert api.get("usage", since="1d")["rows"] == []
    assert reply.data.decode().startswith("\ufeffuser,gpu_hours,")
    assert "\r\n'=zoë,4.000000," in reply.data.decode()
    assert reply.headers["Content-Disposition"].startswith('attachment; filename="usage-local-by-user-')
    assert [each["message"] for each in advice] == [
        "It costs 12.00 USD an hour: 6 GPUs at 2.00. Its timeout of 10h ends it at 120.00 USD."
    ]
    assert api.error("GET", "usage?since=soon", 400)["problems"][0]["field"] == "since"
    assert api.error("GET", "namespaces/other/usage", 404)["code"] == "not-found"
