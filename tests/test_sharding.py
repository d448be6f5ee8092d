import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, str(Path(__file__).with_name("sharded_fits.py"))]


def reports(*arguments):
    """Run a process for each list of arguments, and stop them all whatever happens."""
    with contextlib.ExitStack() as stack:
        processes = []
        for own in arguments:
            processes.append(
                stack.enter_context(subprocess.Popen(COMMAND + own, stdout=subprocess.PIPE))
            )
            stack.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def test_four_devices():
    (report,) = reports([])
    assert max(report["differences"].values()) < 1e-6
    for few, many in report["exchanged"].values():
        assert max(many) == max(few) < 1000
        assert sum(many) < 1.2 * sum(few)
    assert report["ali"] < 8000 * 12 / 4


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    for report in reports(["0", port], ["1", port]):
        assert max(report["differences"].values()) < 1e-6


def test_data_on_a_second_device_is_fitted_there():
    script = Path(__file__).with_name("second_device.py")
    places = json.loads(subprocess.check_output([sys.executable, script]))
    assert len(places) == 6
    assert places == {name: [1] for name in places}
