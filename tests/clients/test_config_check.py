"""`leveret config check`."""

import json

import pytest

from harness.control import run

CONF = [
    ("heartbeat = 10", "no effect", "line 3 sets it again"),
    ("default_pass = s3cret", "applies", ""),
    ("heartbeat = 30", "applies", ""),
    ("num_acceptors.tcp = 10", "no effect", "RabbitMQ setting"),
    ("ssl_options.certfile = /s3cret.pem", "no effect", ""),
    ("ssl_options.keyfile = /s3cret.key", "no effect", ""),
    ("auth_ldap.servers.1 = s3cret", "unsupported", "authentication backend"),
    ("channel_max = s3cret", "unsupported", "must be"),
    ("listners.tcp.default = 5672", "unsupported", "did you mean `listeners.tcp.default`"),
    ("default_permissions.read = (s3cret", "unsupported", "regular expression"),
    ("s3cret", "unsupported", "expected `key = value`"),
]
ADVANCED = """%% a comment
[{rabbit, [{tcp_listeners, [5672]}]},
 {rabbitmq_shovel, [{shovels, [
   {good, [{source, [{uris, ["amqp://u:s3cret@a"]}, {queue, <<"q">>},
                     {prefetch, 1}]},
           {destination, [{uris, ["amqp://"]}]}]},
   {bad, [{source, [{protocol, stomp}, {uris, ["amqp://u:s3cret@a"]}]}, {destination, []}]}]}]}].
"""


def check(path, text):
    path.write_bytes(text.encode())
    table, document = (run("config", "check", str(path), *flags) for flags in ([], ["--json"]))
    assert "s3cret" not in table.stdout + table.stderr + document.stdout
    report = json.loads(document.stdout)
    assert table.returncode == document.returncode == (0 if report["accepted"] else 1)
    assert [row.split()[0] for row in table.stdout.splitlines()[1:-2]] == [str(it["line"]) for it in report["lines"]]
    return report


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_line_of_a_conf_gets_a_verdict(tmp_path, start, ending):
    report = check(tmp_path / "rabbitmq.conf", start + ending.join(line for line, _, _ in CONF))
    assert not report["accepted"]
    for number, (found, (_, verdict, reason)) in enumerate(zip(report["lines"], CONF, strict=True), 1):
        assert (found["line"], found["verdict"]) == (number, verdict)
        assert reason in (found["reason"] or "")


def test_a_file_that_is_accepted_starts_a_node(tmp_path, new_node):
    lines = [line for line, verdict, _ in CONF if verdict != "unsupported"]
    assert check(tmp_path / "rabbitmq.conf", "\n".join(["# a comment", "", *lines]))["accepted"]
    new_node(*lines).start()


def test_each_key_of_an_advanced_config_gets_a_verdict(tmp_path):
    report = check(tmp_path / "advanced.CONFIG", ADVANCED)
    assert [(it["line"], it["key"], it["verdict"]) for it in report["lines"]] == [
        (2, "rabbit.tcp_listeners", "no effect"),
        (4, "rabbitmq_shovel.shovels.good", "applies"),
        (5, "rabbitmq_shovel.shovels.good.prefetch", "no effect"),
        (7, "rabbitmq_shovel.shovels.bad", "unsupported"),
    ]


def test_a_file_that_cannot_be_read_is_an_error(tmp_path):
    (tmp_path / "advanced.config").write_text(ADVANCED.replace("]}].", "]}]"))
    for name, cause in [("advanced.config", "line 7: expected a full stop"), ("absent.conf", "cannot read the file")]:
        done = run("config", "check", str(tmp_path / name))
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
