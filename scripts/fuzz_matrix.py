#!/usr/bin/env python3
"""Fuzzes the reader of latency files. Needs `pip install atheris`; arguments go to libFuzzer.

    scripts/fuzz_matrix.py -max_total_time=60

Any input must give a sound matrix or an InputError of one printable line.
"""

import gzip
import io
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["dmfpeer"]):
    from dmfpeer.datasets.read import MAX_RTT_MS, read_matrix
    from dmfpeer.errors import InputError

# An input's first byte picks one.
SUFFIXES = (".csv", ".json", ".npy", ".npz", ".csv.gz")


def seeds():
    def saved(save, *arrays, **named):
        file = io.BytesIO()
        save(file, *arrays, **named)
        return file.getvalue()

    matrix = np.array([[0, 1.5], [2, 0]])
    texts = [
        b"Title\n\nsrc;dst;rtt_us\n;;us\na;b;12,5\nb;a;NA\n",
        b',a,"b",c\na,0,1.5,2\nb,1,0,\nc,3,4e1,0\n',
        b"# King\n1 2 25000\n2 3 -1\n1 3 9000\n3 1 9100\n",
        b"0\t1\t2\t3\n1\t0\t2\t3\n1\t2\t0\t3\n1\t2\t3\t0\n",
    ]
    documents = [
        b'{"ms": {"a": {"b": 1.5}, "b": {"a": "2"}}}',
        b'{"names": ["a", "b"], "rtt_ms": [[0, 1], [null, 0]]}',
        b'[{"from": "a", "to": 1, "rtt": 3}]',
    ]
    others = saved(np.save, matrix), saved(np.savez, rtt_ms=matrix, names=["a", "b"]), gzip.compress(texts[0])
    for kind, files in enumerate([texts, documents, *([file] for file in others)]):
        yield from (bytes([kind]) + file for file in files)


def check(folder, data):
    path = folder / f"input{SUFFIXES[data[0] % len(SUFFIXES)] if data else ''}"
    path.write_bytes(data[1:])
    try:
        matrix = read_matrix(path)
    except InputError as error:
        message = str(error)
    else:
        hosts = len(set(matrix.names))
        assert matrix.rtt_ms.shape[1:] == (hosts, hosts)
        assert not matrix.rtt_ms.diagonal(axis1=1, axis2=2).any()
        measured = matrix.rtt_ms[:, ~np.eye(hosts, dtype=bool)]
        assert 0 < np.nanmin(measured) <= np.nanmax(measured) <= MAX_RTT_MS * 1.001
        return
    assert message.isprintable(), message


def main():
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as name:
        folder, corpus = Path(name), Path(name, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds()):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, str(corpus)], lambda data: check(folder, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
