"""Reads a cubin's instructions, to find a warp that is split where it has to be whole."""

import re
import subprocess
from typing import NamedTuple

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?(U?P\w) )?(\S+)\s*(.*?)\s*;")
_WRITES_NOTHING = re.compile(r"ST|RED|BR|BAR|BSSY|BSYNC|WARPSYNC|EXIT|CALL|RET|MEMBAR|CCTL")
_NEEDS_THE_WARP = ("BAR", "SHFL")


class Instruction(NamedTuple):
    address: str
    guard: str | None
    op: str
    operands: list[str]


def split_warps(nvdisasm, cubin):
    """The address of each branch that differs by lane, and whose sides all come to one barrier or
    shuffle with nothing that joins them first."""
    text = subprocess.run([nvdisasm, "-c", cubin], capture_output=True, text=True, check=True)
    code, labels = [], {}
    for line in text.stdout.splitlines():
        if label := re.match(r"([.\w$]+):", line):
            labels[label[1]] = len(code)
        elif found := _INSTRUCTION.search(line):
            code.append(Instruction(*found.groups()[:3], found[4].split(", ")))
    nexts = [_successors(code, n, labels) for n in range(len(code))]
    by_lane = _registers_by_lane(code, nexts)
    branches = [n for n, regs in by_lane.items() if code[n].op == "BRA" and code[n].guard in regs]
    assert branches, "a kernel with no branch by lane has been misread"
    return [code[n].address for n in branches if _arrives_split(code, nexts, n)]


def _successors(code, n, labels):
    _, guard, op, operands = code[n]
    targets = [labels[x] for x in re.findall(r"\.L_x_\d+", " ".join(operands))]
    stops = op.startswith(("BRA", "BRX", "EXIT", "RET")) and not guard
    goes_on = n + 1 < len(code) and (not stops or (op.startswith("BRA") and len(operands) > 1))
    return targets * op.startswith(("BRA", "BRX")) + [n + 1] * goes_on


def _registers(operands):
    return {name for each in operands for name in re.findall(r"(?<![A-Z_])[RP]\d+", each)}


def _written_and_read(instruction):
    _, guard, op, operands = instruction
    count = 0 if _WRITES_NOTHING.match(op) else 1
    if re.match(r".SETP|PLOP3|SHFL|ATOMG", op) or (op.startswith("LOP3") and operands[0][0] == "P"):
        count = 2
    while op.startswith(("IADD", "LEA")) and re.fullmatch(r"P\w", operands[count]):
        count += 1  # A carry.
    width = 4 if ".128" in op else 2 if re.search(r"\.64|WIDE|CS2R", op) else 1
    written = {
        f"{name[0]}{int(name[1:]) + n}"
        for name in _registers(operands[:count])
        for n in range(width if name[0] == "R" else 1)
    }
    is_for_the_warp = op.startswith(("VOTE", "B2R", "R2UR", "LDL", "P2R", "R2P"))
    return written, set() if is_for_the_warp else _registers([*operands[count:], guard or ""])


def _registers_by_lane(code, nexts):
    """Before each instruction, those that follow from the thread's number."""
    uses, before, pending = [*map(_written_and_read, code)], {0: frozenset()}, [0]
    while pending:
        written, read = uses[n := pending.pop()]
        if read & before[n] or code[n].operands[-1].startswith(("SR_TID", "SR_LANEID")):
            after = before[n] | written
        else:
            after = before[n] if code[n].guard else before[n] - written
        for following in nexts[n]:
            if following not in before or not after <= before[following]:
                before[following] = after | before.get(following, after)
                pending.append(following)
    return before


def _arrives_split(code, nexts, branch):
    ends, seen, pending = set(), set(), [(n, frozenset()) for n in nexts[branch]]
    while pending:
        n, opened = pending.pop()
        _, _, op, operands = code[n]
        joins = op.startswith("BSYNC") and operands[0] not in opened
        if joins or op.startswith(("WARPSYNC", "BRA.DIV", "EXIT", "RET", *_NEEDS_THE_WARP)):
            ends.add(n)
        elif n not in seen:
            seen.add(n)
            opened |= {operands[0]} if op.startswith("BSSY") else set()
            pending += [(each, opened) for each in nexts[n]]
    last = code[min(ends)]
    return len(ends) == 1 and last.op.startswith(_NEEDS_THE_WARP) and not last.guard
