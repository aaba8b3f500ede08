"""Runs the chosen cases, each contender in turn, and prints the results as Markdown."""

import argparse
import signal
import sys
from contextlib import ExitStack

import report
from cases import CASES, EXTRA_CASES
from cases.case import Case
from harness import Vhost
from processes import Failure
from rig import Rig, assemble


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run.sh",
        description="Measures Backstop. docs/performance.md has the method.",
        epilog="BACKSTOP_BIN names a binary, or a wrapper, in place of a new build. "
        "BACKSTOP_BENCH_BROKER names the directory of a node that deploy/rabbitmq.sh runs.",
    )
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"{', '.join(CASES)} (the default is all of those), or {', '.join(EXTRA_CASES)}",
    )
    parser.add_argument("--rounds", type=int, default=5, help="5 by default")
    parser.add_argument(
        "--only",
        action="append",
        metavar="NAME",
        help="keep only the rows of this contender (backstop, ack-only, bare-relay, copy-loop, "
        "direct or mq-bridge), or those whose name has this text; repeatable",
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies every count and window"
    )
    parser.add_argument(
        "--debug", action="store_true", help="use debug builds, to try the harness"
    )
    args = parser.parse_intermixed_args()
    for name in args.cases:
        if name not in CASES | EXTRA_CASES:
            parser.error(f"no case is named '{name}'")
    if args.rounds < 1 or not args.scale >= 0.02:
        parser.error("--rounds must be at least 1, and --scale at least 0.02")
    return args


def run(rig: Rig, case: Case, rounds: int, only: list[str] | None) -> report.Results:
    rows = [
        row
        for row in case.rows
        if not only or any(it == row.contender.kind or it in row.name for it in only)
    ]
    results: report.Results = {row.name: [] for row in rows}
    with ExitStack() as stack:
        turns = []
        for row in rows:
            vhost = Vhost(rig.broker)
            stack.callback(vhost.delete)
            turns.append((row, vhost))
        for number in range(1, rounds + 1):
            for row, vhost in turns:
                print(f"{number}/{rounds} {row.name}: ", end="", file=sys.stderr)
                sys.stderr.flush()
                figures = row.trial.run(rig, vhost, row.contender)
                print(report.line(figures), file=sys.stderr)
                results[row.name].append(figures)
            # Nobody always goes first.
            turns = turns[1:] + turns[:1]
    return results


def main() -> None:
    args = arguments()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with assemble(args.debug, args.scale) as rig:
        print(report.conditions(rig, args.rounds), flush=True)
        for name in args.cases or CASES:
            case = (CASES | EXTRA_CASES)[name](rig)
            if results := run(rig, case, args.rounds, args.only):
                print(f"\n### {name}\n\n{report.tables(results, case.targets)}")
                sys.stdout.flush()


if __name__ == "__main__":
    try:
        main()
    except (Failure, TimeoutError) as failure:
        sys.exit(f"error: {failure}")
