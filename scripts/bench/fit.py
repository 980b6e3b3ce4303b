"""Runs `dmfpeer fit` beside LIBMF. Needs dmfpeer[fit] and `pip install libmf`, which needs a C++ compiler.

python scripts/bench fit accuracy DATA/ripe717.npz
python scripts/bench fit fleet
python scripts/bench fit speed --edges 10000000
python scripts/bench fit write log.csv --edges 10000000
"""

import contextlib
import itertools
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import click
import numpy as np
import polars as pl

from dmfpeer.datasets.fleet import SHAPES, synthetic_fleet
from dmfpeer.datasets.read import read_matrix
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.fit.model import Model
from dmfpeer.fit.run import Log, Settings, ThisMachine, fit_log
from dmfpeer.fit.spool import Spool

CLIENTS, SITES, PLACES = 100_000, 20_000, 1_500
RANK = 16
CHUNK_EDGES = 500_000
HELD_OUT_EDGES = 200_000
LIBMF_LOSSES = {"squared": 0, "absolute": 1}
# The target is LIBMF's lowest RMSE plus this much, so that its slow last iterations do not count against it.
TARGET_MARGIN = 1.01

edges_option = click.option("--edges", default=10_000_000, show_default=True)
kind_option = click.option("--kind", type=click.Choice(["rtt", "low-rank"]), default="rtt", show_default=True)


def synthetic(kind, edges):
    """Chunks of random edges. RTTs join places of a synthetic world, plus an access delay, with 5% noise.

    The low-rank values are products of 16 Gaussian factors, with a spread of 1 and noise of 0.1.
    """
    rng = np.random.default_rng(0)
    world = synthetic_world(PLACES).rtt_ms[0]
    homes, sites = rng.integers(PLACES, size=CLIENTS), rng.integers(PLACES, size=SITES)
    access_ms = 1 + rng.exponential(8, CLIENTS)
    us, vs = (rng.standard_normal((count, RANK), np.float32) / 2 for count in (CLIENTS, SITES))
    for start in range(0, edges, CHUNK_EDGES):
        size = min(CHUNK_EDGES, edges - start)
        i, j = (rng.integers(count, size=size, dtype=np.int32) for count in (CLIENTS, SITES))
        if kind == "rtt":
            values = (world[homes[i], sites[j]] + access_ms[i]) * rng.lognormal(0, 0.05, size)
        else:
            values = np.einsum("ik,ik->i", us[i], vs[j]) + rng.normal(0, 0.1, size)
        yield i, j, values.astype(np.float32)


def run_dmfpeer(chunks, settings, threads):
    """The whole job from arrays to a saved model. Returns a predictor, the report and the seconds taken."""
    with tempfile.TemporaryDirectory() as folder:
        names, out = list(map(str, range(CLIENTS))), Path(folder, "model")
        started = time.perf_counter()
        spool = Spool(Path(folder), settings.scale)
        for chunk in chunks:
            spool.add(*chunk, None)
        report = fit_log(Log(spool, names), out, settings, ThisMachine(threads), print)
        seconds = time.perf_counter() - started
        model = Model.load(out)

    def predict(i, j):
        return model.predict(model.sources.positions(map(str, i)), model.destinations.positions(map(str, j)))

    return predict, report, seconds


def libmf(**options):
    with contextlib.redirect_stdout(None):
        from libmf import mf
    ridge = options.pop("ridge")
    return mf.MF(lambda_p1=0, lambda_q1=0, lambda_p2=ridge, lambda_q2=ridge, **options)


def libmf_iterations(model, training, held_out):
    """The seconds from the start, and the held-out RMSE, of each iteration as LIBMF prints it."""
    reader, writer = os.pipe()
    found = []

    def listen():
        with open(reader) as lines:
            found.extend((time.perf_counter(), line.split()) for line in lines)

    listener = threading.Thread(target=listen)
    listener.start()
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(writer, 1)
    started = time.perf_counter()
    try:
        model.mf_train_test(training, held_out)
    finally:
        os.dup2(stdout, 1)
        os.close(writer)
    listener.join()
    return [(at - started, float(cells[2])) for at, cells in found if cells[0].isdigit()]


@click.group()
def main():
    pass


@main.command()
@click.argument("matrix")
@click.option("--share", default=0.2, show_default=True, help="Of the pairs, to train on.")
@click.option("--seed", default=0, show_default=True)
def accuracy(matrix, share, seed):
    """The median relative error on the other pairs. LIBMF's settings are picked on those same pairs."""
    rtt = read_matrix(matrix).symmetric().rtt_ms[0]
    pairs = np.argwhere(np.triu(rtt > 0))
    known = np.random.default_rng(seed).random(len(pairs)) < share
    (i, j), (a, b) = pairs[known].T, pairs[~known].T

    def error(predicted):
        return float(np.median(np.abs(predicted / rtt[a, b] - 1)))

    predict, _, _ = run_dmfpeer([(i, j, rtt[i, j])], Settings(), threads=1)
    ours = error(predict(a, b))
    print("| method | given | median relative error | over dmfpeer's |\n| --- | --- | --- | --- |")
    print(f"| `dmfpeer fit`, defaults | each pair once | {ours:.2%} | |")
    inputs = {"each pair once": (i, j), "both directions": (np.r_[i, j], np.r_[j, i])}
    for (given, (rows, columns)), (loss, code) in itertools.product(inputs.items(), LIBMF_LOSSES.items()):
        results = []
        for rank, ridge in itertools.product((8, 16, 32), (0.03, 0.06, 0.1, 0.15)):
            model = libmf(fun=code, k=rank, ridge=ridge, nr_threads=1, nr_bins=10, nr_iters=200, quiet=True)
            model.fit(np.c_[rows, columns, np.sqrt(rtt[rows, columns])])
            # A host that it has not seen has no factors, or NaN.
            p, q = (
                np.pad(m, ((0, len(rtt) - len(m)), (0, 0))) for m in (model.p_factors(), model.q_factors())
            )
            results.append((error(np.nan_to_num(np.einsum("ik,ik->i", p[a], q[b])) ** 2), rank, ridge))
        best, rank, ridge = min(results)
        method = f"LIBMF, {loss} loss, rank {rank}, lambda {ridge}"
        print(f"| {method} | {given} | {best:.2%} | {best / ours:.2f}x |")


@main.command()
@click.option("--shape", type=click.Choice(SHAPES), default="regions", show_default=True)
@click.option("--hosts", default=300, show_default=True)
@click.option("--share", default=0.2, show_default=True, help="Of the pairs, to train on.")
@click.option("--seed", "seeds", multiple=True, default=[0], show_default=True)
def fleet(shape, hosts, share, seeds):
    """How often the host named nearest is in another place. Pairs are listed once, in inventory order."""
    for seed in seeds:
        matrix, tags = synthetic_fleet(hosts, seed, shape)
        places = list(tags.values())
        inventory = np.argsort([place["rack"] for place in places])
        pairs = inventory[np.transpose(np.triu_indices(hosts, 1))]
        i, j = pairs[np.random.default_rng(seed).random(len(pairs)) < share].T
        predict, report, _ = run_dmfpeer([(i, j, matrix.rtt_ms[0][i, j])], Settings(), threads=1)
        predicted = predict(*np.indices((hosts, hosts)).reshape(2, -1)).reshape(hosts, hosts)
        np.fill_diagonal(predicted, np.inf)
        named = [places[at] for at in predicted.argmin(axis=1)]
        region, zone = (
            np.mean([own[key] != other[key] for own, other in zip(places, named, strict=True)])
            for key in ("region", "zone")
        )
        print(
            f"seed {seed}: {report['sites']} sites found; the host named nearest is in another region "
            f"for {region:.1%} of hosts, and in another zone for {zone:.1%}"
        )


@main.command()
@edges_option
@kind_option
@click.option("--threads", default=2, show_default=True)
@click.option("--libmf-lambda", default=0.01, show_default=True)
@click.option("--libmf-iterations", "iterations", default=20, show_default=True)
def speed(edges, kind, threads, libmf_lambda, iterations):
    """Updates a second, and the time from arrays in memory to the same held-out RMSE.

    For RTTs, LIBMF fits the square root, and both are scored on it.
    """
    *chunks, (a, b, truth) = synthetic(kind, edges + CHUNK_EDGES)
    a, b, truth = a[:HELD_OUT_EDGES], b[:HELD_OUT_EDGES], truth[:HELD_OUT_EDGES]
    scale, scaled = ("sqrt", np.sqrt) if kind == "rtt" else ("linear", np.positive)

    def table(i, j, values):
        return np.column_stack([i.astype(np.float32), j.astype(np.float32), scaled(values)])

    model = libmf(k=RANK, ridge=libmf_lambda, nr_threads=threads, nr_iters=iterations, quiet=False)
    trace = libmf_iterations(model, np.concatenate([table(*chunk) for chunk in chunks]), table(a, b, truth))
    rate = edges * (len(trace) - 1) / (trace[-1][0] - trace[0][0])
    target = TARGET_MARGIN * min(rmse for _, rmse in trace)
    their_s = next(seconds for seconds, rmse in trace if rmse <= target)
    print(f"LIBMF: {rate / 1e6:.0f} million updates a second; RMSE {target:.4f} after {their_s:.1f} s")

    # Compile, or load from the cache.
    run_dmfpeer(chunks[:1], Settings(scale, epochs=1), threads)
    for epochs in (1, 2, 3, 4, 6, 8, 12, 16, 24):
        predict, report, seconds = run_dmfpeer(chunks, Settings(scale, epochs=epochs), threads)
        rmse = np.sqrt(np.mean((scaled(predict(a, b)) - scaled(truth)) ** 2))
        print(
            f"dmfpeer --epochs {epochs}: {report['updates_per_s'] / 1e6:.0f} million updates a second; "
            f"RMSE {rmse:.4f} after {seconds:.1f} s, {seconds / their_s:.2f} of LIBMF's time"
        )
        if rmse <= target:
            return
    print("dmfpeer did not reach LIBMF's RMSE")


@main.command()
@click.argument("out", type=click.File("wb"))
@edges_option
@kind_option
def write(out, edges, kind):
    """Write the synthetic log as CSV, to time the command itself."""
    out.write(b"client,site,value\n")
    for i, j, values in synthetic(kind, edges):
        frame = pl.DataFrame({"i": i, "j": j, "value": values})
        named = frame.select(pl.format("net-{}", "i"), pl.format("site-{}", "j"), "value")
        out.write(named.write_csv(include_header=False, float_precision=3).encode())
