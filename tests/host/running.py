"""Helpers that compile a Stan program with the host back end and load its `prepare`."""

from stanopencl.frontend import checker, parser
from stanopencl.host import prepare
from stanopencl.runtime.data.reader import Data


def check_source(text, file="model.stan"):
    return checker.check_program(parser.parse_text(text, file))


def load_prepare(code):
    namespace = {}
    exec("\n".join([*code.imports, code.text]), namespace)
    return lambda data=None, seed=1: namespace["prepare"](Data(data), seed)


def compile_prepare(text, file="model.stan"):
    return load_prepare(prepare.generate_host_code(check_source(text, file)))
