import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "langgraph_refunds.py"


def test_the_example_ends_clean_where_a_fork_does_not(world):
    done = subprocess.run([sys.executable, EXAMPLE], env=world.environ(), capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert "found 504 steps later" in done.stdout
    rows = {name: (int(a), int(b)) for name, a, b in re.findall(r"^([a-zA-Z ]+?) +(\d+) +(\d+)$", done.stdout, re.MULTILINE)}
    assert rows == {
        "poisoned items in the Store": (6, 0),
        "poisoned threads": (0, 0),
        "independent steps lost": (372, 0),
        "bad refunds not reversed": (5, 0),
        "orders paid twice": (84, 0),
        "emails repeated": (42, 0),
        "orders refunded in the end": (84, 84),
        "requests answered in the end": (171, 171),
    }
