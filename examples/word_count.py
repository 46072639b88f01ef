"""Counts words in files that sit on named nodes:  python word_count.py n1:/data/a.txt n2,n3:/data/b.txt

Each file is counted on a node that holds it. If those nodes are busy or gone it is counted elsewhere, which
needs the same path to be readable there, as on a shared file system. With --strict it waits for them instead.
"""

import argparse
import sys
from collections import Counter

from am_client import Ask, Exited, ExitReason, Granted, Master, TreadleError, Unmet, start_master

COUNT = r"""set -o pipefail; tr -cs A-Za-z '\n' < "$0" | tr A-Z a-z | sed '/^$/d' | sort | uniq -c"""
MAX_RERUNS = 5


def count_words(am: Master, sources: list[str], strict: bool) -> Counter[str]:
    paths = {}
    for source in sources:
        nodes, _, path = source.partition(":")
        ask = Ask(name=path, nodes=nodes.split(","), strict=strict, resources={"memory": "256MiB"}, within="1m")
        paths[am.request(ask)] = path

    words: Counter[str] = Counter()
    for event in am:
        match event:
            case Granted(request, container):
                print(f"{paths[request]}: counting on {container.node_name}", file=sys.stderr)
                am.launch(container, ["bash", "-c", COUNT, paths[request]], env={"LC_ALL": "C"})
            case Exited(request) if event.reason.is_own_fault:
                raise SystemExit(f"{paths[request]}: {event.diagnostics}")
            case Exited(request):
                if (counts := read_counts(am, event)) is not None:
                    words.update(counts)
                elif request.granted > MAX_RERUNS:
                    raise SystemExit(f"{paths[request]}: given up. {event.diagnostics}")
                else:
                    am.ask_again(request)
            case Unmet():
                print(event, file=sys.stderr)
    return words


def read_counts(am: Master, event: Exited) -> dict[str, int] | None:
    """Returns a task's counts, or None if they were lost, which they can be even after it has succeeded."""
    if event.reason is not ExitReason.SUCCEEDED:
        return None
    try:
        lines = am.read_log(event.container).decode().splitlines()
    except TreadleError:
        return None
    return {word: int(count) for count, word in map(str.split, lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", metavar="NODE[,NODE]:PATH")
    parser.add_argument("--strict", action="store_true", help="count a file only on its own nodes")
    parser.add_argument("--queue")
    args = parser.parse_args()
    if bad := [source for source in args.sources if not all(source.partition(":"))]:
        parser.error(f"{bad[0]!r} is not NODE:PATH")
    with start_master("word-count", queue=args.queue) as am:
        words = count_words(am, args.sources, args.strict)
    for word, count in sorted(words.items(), key=lambda item: (-item[1], item[0])):
        print(count, word)


if __name__ == "__main__":
    main()
