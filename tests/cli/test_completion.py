"""Tab completion, in a real bash and a real kernel."""

import pexpect
import pytest

from tests.support.kernels import Kernel


@pytest.fixture(scope="module", autouse=True)
def _named(hub):
    hub.api.call("POST", "queues", json={"name": "night"})
    hub.api.call("POST", "machines", json={"name": "devbox"})


def test_bash_completes_commands_options_and_names(hub):
    (hub.folder / "script.py").touch()
    env = hub.env | {"PS1": "ready ", "TERM": "dumb"}
    bash = pexpect.spawn("bash --norc", cwd=hub.folder, env=env, encoding="utf-8", timeout=120)
    bash.sendline('eval "$(jupyter xz completion bash)"')
    for typed, whole in (
        ("jupyter xz mach\tstar\td\t", "jupyter xz machine start devbox"),
        ("jupyter-xz train --que\tn\tscr\t", "jupyter-xz train --queue night script.py"),
        (
            "jupyter xz train --env A=b:c --priority=u\t",
            "jupyter xz train --env A=b:c --priority=urgent",
        ),
    ):
        bash.sendline(f"{typed}\x05]\x01echo [")
        bash.expect_exact(f"\n[{whole} ]")
    bash.close()


def test_a_kernel_completes_the_magics(hub):
    kernel = Kernel(hub.folder, hub.env)

    def completed(code):
        found = kernel.client.complete(code, reply=True, timeout=120)["content"]
        return [code[: found["cursor_start"]] + match for match in found["matches"]]

    try:
        assert completed("t = %xz_train --nod") == ["t = %xz_train --nodes"]
        assert completed("%xz_train --name {n} --queue=n") == ["%xz_train --name {n} --queue=night"]
        assert completed("%%xz_train --ou") == ["%%xz_train --out", "%%xz_train --output"]
        assert completed("%xz machine stop ") == ["%xz machine stop devbox"]
        assert "%xz_train a.py --nodes" not in completed("%xz_train a.py --nod")
    finally:
        kernel.close()
