"""`serve`: the token, a real proxy, and the ssh line. All of it stays on loopback."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import time

import pytest

from tests.gallery.browser import expect, shown, until
from tests.gallery.kit import add_numbers, ask, record, served
from torchrec_video.gallery.serve import greeting

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  uwsgi_temp_path t; scgi_temp_path t; proxy_buffering off;
  server {
    listen 127.0.0.1:PORT ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    proxy_set_header Host hub.test;
    location /user/me/proxy/ { proxy_pass ADDRESS/; }
    location /node/ { proxy_pass ADDRESS; }
  }
}
"""


@contextlib.contextmanager
def with_token(folder):
    with served(folder) as link:
        yield re.fullmatch(r"(.*)/\?(token=[\w-]{32})", link).groups()


@contextlib.contextmanager
def proxy(folder, address):
    """nginx with HTTPS. It takes one prefix off, and passes the other on."""
    folder.mkdir()
    key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=hub.test"
    files = "-keyout", "key.pem", "-out", "cert.pem"
    subprocess.run(["openssl", *key.split(), *files], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "conf").write_text(CONFIG.replace("PORT", str(port)).replace("ADDRESS", address))
    with subprocess.Popen([NGINX, "-p", folder, "-c", "conf", "-e", "stderr"]) as process:
        try:
            while not (folder / "nginx.pid").exists():  # it listens by then
                assert process.poll() is None
                time.sleep(0.02)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()


def test_nothing_is_given_without_the_token_and_no_cookie_stands_in(run_folder):
    add_numbers(run_folder / "a.mp4", {})
    other_site = {"Host": "hub.test", "Origin": "https://hub.test", "Sec_Fetch_Site": "cross-site"}
    with with_token(run_folder) as (address, token):
        clip = json.loads(ask(address, f"/clips?{token}").body)["clips"][0]["id"]
        ends = "", "/poster", "/numbers", "/numbers/0", "/colours", "/current"
        paths = ["/", "/clips", "/prefix/clips", *(f"/clips/{clip}{end}" for end in ends)]
        answers = [ask(address, f"{path}?{token}", **other_site) for path in paths]
        assert {(answer.status, answer.headers["Set-Cookie"]) for answer in answers} == {
            (200, None)
        }
        for query in ("", "token=", token[:-1], f"{token}x", "token=%C3%A9%FF"):
            copies = {"Cookie": token, "Referer": f"{address}/?{token}"}
            answers = [ask(address, f"{path}?{query}", **copies) for path in paths]
            answers += [ask(address, f"/{x}?{query}", "POST", **copies) for x in ("record", "live")]
            assert {answer.status for answer in answers} == {403}, query
        assert not (run_folder / "RECORD").exists()
    with with_token(run_folder) as (address, _):
        assert ask(address, f"/?{token}").status == 403


@pytest.mark.skipif(NGINX is None, reason="needs nginx")
def test_it_works_in_another_sites_frame_behind_an_https_proxy(browser, tmp_path):
    videos = tmp_path / "videos"
    add_numbers(record(videos, 30).path, {})
    with (
        with_token(videos) as (address, token),
        proxy(tmp_path / "nginx", address) as hub,
        browser.new_page(ignore_https_errors=True) as page,
    ):
        for prefix in ("/user/me/proxy/", "/node/gpu7/8642"):
            notebook = tmp_path / "notebook.html"
            notebook.write_text(f'<iframe width=1100 height=700 src="{hub}{prefix}?{token}">')
            page.goto(notebook.as_uri())
            frame = page.frames[1]
            expect(frame.locator(".poster img")).to_have_count(1)
            frame.click("#record")
            expect(frame.locator("#request")).to_contain_text("Asked")
            (videos / "RECORD").unlink()
            frame.click(".card a")
            until(frame, lambda frame=frame: shown(frame) > [2])
            expect(frame.locator(".plot h3")).to_have_text(["reward", "return"])


@pytest.mark.parametrize(
    ("login", "address", "expected"),
    [
        (None, "127.0.0.1", "-L 80:127.0.0.1:80 me@gpu7"),
        ("gpu7.cluster", "127.0.0.1", "-L 80:127.0.0.1:80 me@gpu7"),
        ("login1", "127.0.0.1", "-J me@login1 -L 80:127.0.0.1:80 me@gpu7"),
        ("login1", "0.0.0.0", "-L 80:gpu7:80 me@login1"),
        ("a;b", "::1", "-J 'me@a;b' -L '80:[::1]:80' me@gpu7"),
    ],
)
def test_under_slurm_the_ssh_line_goes_through_the_login_node(
    monkeypatch, login, address, expected
):
    monkeypatch.setenv("SLURM_SUBMIT_HOST", login or "")
    monkeypatch.setenv("LOGNAME", "me")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu7")
    assert f"  ssh -N {expected}\n" in greeting(1, address, 80, "secret")


def test_an_empty_address_is_refused(cli, tmp_path):
    assert "expected an address" in cli("serve", tmp_path, "--host", "", fails=True)
