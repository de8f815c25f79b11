import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.errors import FarmError
from farm.fetch import conda, network
from farm.system import process
from farm.system.folders import made_once, work_folder
from tests.support import TINY, running, wheelfarm


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no settings but those the test makes."""
    for name in list(network.download_environment()) + [
        f"PIP_{key}" for key in ("CONFIG_FILE", "CERT", "INDEX_URL", "EXTRA_INDEX_URL")
    ]:
        if name != "PATH":
            monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("WHEELFARM_CONDA_CHANNEL", "CONDA_CHANNEL_ALIAS", "CONDARC"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_pips_settings_reach_the_downloaders_and_secrets_do_not(home, monkeypatch):
    (home / ".config/pip").mkdir(parents=True)
    settings = "[global]\r\nindex-url = http://127.0.0.1:1/a\r\ncert = /site.pem\r\n[install]\r\nproxy = http://127.0.0.1:2"
    (home / ".config/pip/pip.conf").write_text(settings)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://127.0.0.1:1/b")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("UV_CONSTRAINT", "caps-torch.txt")
    env = network.download_environment()
    assert (env["UV_DEFAULT_INDEX"], env["UV_EXTRA_INDEX_URL"]) == (
        "http://127.0.0.1:1/a",
        "http://127.0.0.1:1/b",
    )
    assert (env["SSL_CERT_FILE"], env["https_proxy"]) == ("/site.pem", "http://127.0.0.1:2")
    assert not env.keys() & {"AWS_SECRET_ACCESS_KEY", "UV_CONSTRAINT"}


def test_the_conda_mirror_is_used_and_a_failed_install_leaves_nothing(home):
    (home / ".condarc").write_text(f"channel_alias: {(home / 'mirror').as_uri()}/\n")
    with pytest.raises(FarmError, match=r"(?s)mirror/conda-forge.*WHEELFARM_CONDA_CHANNEL"):
        conda.prefix(["ccache"])
    assert not list((home / ".cache/wheelfarm/toolchains").glob("conda-*"))


def test_many_at_once_make_a_folder_once_and_a_half_made_one_is_made_again(tmp_path):
    (tmp_path / "made").mkdir()
    (tmp_path / "made" / "half").touch()
    makers = []

    def make(folder):
        makers.append(list(folder.iterdir()))
        process.run(["sleep", "0.2"])
        (folder / "whole").touch()

    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda _: (made_once(tmp_path / "made", make) / "whole").exists(), range(8))
    assert all(seen)
    assert makers == [[]]


def test_a_killed_builds_folder_is_removed_and_a_live_ones_is_not(home):
    hold = (
        "import time; from farm.system.folders import work_folder\n"
        "with work_folder() as folder: print(folder, flush=True); time.sleep(600)"
    )
    with running([sys.executable, "-c", hold], stdout=-1) as other:
        theirs = home / other.stdout.readline().strip()
        with work_folder():
            assert theirs.exists()
    with work_folder():
        assert not theirs.exists()


def refusal(env, *options):
    return wheelfarm("build", TINY, "--toolchain", "host", *options, status=2, env=env).stderr


def test_a_host_without_torch_is_refused(as_host, toolchain):
    assert "no torch" in refusal(as_host, "--python", toolchain.environment.facts.base_prefix / "bin/python")


def test_a_host_without_nvcc_is_refused(as_host, tmp_path):
    assert f"no nvcc in {tmp_path}/bin" in refusal(as_host | {"CUDA_HOME": str(tmp_path)})


def test_a_host_is_not_taken_for_another_torch(as_host):
    assert "not Python 3.12 with torch 2.13" in refusal(as_host, "--torch", "2.13")


def test_an_nvcc_that_disagrees_with_torch_is_refused(as_host):
    other = conda.prefix(["cuda-version=12.6", "cuda-nvcc-tools", "cuda-cudart-dev_linux-64"])
    assert "is CUDA 12.6, but the torch of" in refusal(as_host | {"CUDA_HOME": str(other)})
