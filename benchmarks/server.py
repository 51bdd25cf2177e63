"""How full a run keeps a mock chat server that takes a fixed time for a request, and only so many at once."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from calibration import synthetic_corpus

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import mock_chat

STUDY = """
max_new_tokens = 40
window = 4096
[needle]
items = {items}
[cloze]
items = 0
[languages.en]
corpora = ["text.jsonl"]
[models.hosted]
api = "chat"
served_name = "secret"
[server]
url = "{url}"
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.2)
    parser.add_argument("--places", type=int, default=32)
    parser.add_argument("--items", type=int, default=60)
    parser.add_argument("--reach", type=int, default=5000, help="characters; further rounds look for it")
    parser.add_argument("--concurrency", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, mock_chat.serving() as mock:
        mock.window, mock.places, mock.reach = 4096, options.places, options.reach
        synthetic_corpus(Path(folder) / "text.jsonl")
        stated = f"concurrency = {options.concurrency}" if options.concurrency else ""
        (Path(folder) / "study.toml").write_text(STUDY.format(items=options.items, url=mock.url) + stated)
        for command in ("gates", "run"):
            mock.seen.clear()
            mock.delay = options.seconds * (command == "run")
            arguments = [sys.executable, "-m", "ctxgate.harness.cli", command, "study.toml", "--run-dir=run"]
            subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        answers = len((Path(folder) / "run" / "rows" / "hosted.jsonl").read_text().splitlines())
        times = [time for time, body, _ in mock.seen if body["max_tokens"] == 40]
        asked = len({body["messages"][0]["content"] for _, body, _ in mock.seen if body["max_tokens"] == 40})
    seconds = times[-1] - times[0] + options.seconds
    share = asked / seconds / (options.places / options.seconds)
    print(f"{answers:,} rows from {asked:,} prompts in {seconds:.1f} s: {share:.0%} of what the server can do.")
    print(f"It refused {len(times) - asked} requests, and got {len(mock.seen) - len(times)} that only count tokens.")


if __name__ == "__main__":
    main()
