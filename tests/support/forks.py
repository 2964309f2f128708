"""`fairdraw` processes forked from one that has made the imports, which are most of a short test's time."""

import multiprocessing
import os
import sys

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "runner.cli.main",
        "runner.server.daemons",
        "workers.arq_queue",
        "workers.providers.catalogue",
        "psycopg",
    ]
)


def _main(args, cwd, env, out, err):
    from runner.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream, file in ((1, out), (2, err)):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = args
    main()


class Fork(_forks.Process):
    """With the methods of `Popen` that the tests use."""

    def __init__(self, args, cwd, env, out, err):
        super().__init__(target=_main, args=(args, cwd, env, out, err))
        self.start()

    def poll(self):
        return self.exitcode

    def wait(self, seconds=None):
        self.join(seconds)
        assert self.exitcode is not None, f"it did not end within {seconds} s"
        return self.exitcode

    def send_signal(self, number):
        if self.is_alive():
            os.kill(self.pid, number)
