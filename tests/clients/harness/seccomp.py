"""Runs a command under a container runtime's seccomp profile: `seccomp.py PROFILE COMMAND...`. Needs no root."""

import ctypes
import json
import os
import sys
from pathlib import Path

ALLOW, ERRNO = 0x7FFF_0000, 0x0005_0000
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def load(profile_path: Path) -> None:
    profile = json.loads(profile_path.read_text())
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for group in profile["syscalls"]:
        tests = [(it["index"], OPERATORS[it["op"]], it["value"], it.get("valueTwo", 0)) for it in group.get("args", [])]
        comparisons = (Comparison * len(tests))(*(Comparison(*test) for test in tests))
        for name in group["names"]:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            assert number != -1, f"no system call is named {name}"
            assert seccomp.seccomp_rule_add_array(context, ALLOW, number, len(tests), comparisons) == 0, name
    assert seccomp.seccomp_load(context) == 0


if __name__ == "__main__":
    load(Path(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
