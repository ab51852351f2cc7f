"""Samples: how they are kept, and how cards and adapters that this computer lacks are read."""

import random

import pynvml
import pytest

from jupyter_xz.agent import usage
from jupyter_xz.storage import samples
from jupyter_xz.storage.samples import Sample, SampleFile


def test_a_week_of_samples_is_bounded_and_keeps_its_mean_and_its_last_minutes(tmp_path):
    file, chance, at, given = SampleFile(tmp_path), random.Random(7), 0, []
    while at < 7 * 86400:
        at += 5 if at > 7 * 86400 - 5 * 3600 else 100
        given.append(
            Sample(at, {"cpu": chance.randrange(100)} | ({"late": 1} if at > 86400 else {}))
        )
        file.add(given[-1])
    kept = samples.read(tmp_path)
    assert len(kept) <= samples.MOST_SAMPLES < len(given) and kept[-180:] == given[-180:]
    assert [each.time for each in kept] == sorted(each.time for each in kept)
    total = sum(each.values["cpu"] * each.count for each in kept)
    assert total == pytest.approx(sum(each.values["cpu"] for each in given), rel=1e-4)
    assert {each.values.get("late") for each in kept} == {None, 1}


def test_adapters_count_words_and_one_that_resets_has_no_rate(tmp_path, monkeypatch):
    def counted(words):
        for name, layer in (("mlx5_0", "InfiniBand"), ("mlx5_1", "Ethernet")):
            (port := tmp_path / name / "ports/1/counters").mkdir(parents=True, exist_ok=True)
            (port.parent / "link_layer").write_text(f"{layer}\n")
            (port / "port_rcv_data").write_text(f"{words}\n")
            (port / "port_xmit_data").write_text(f"{100 - words}\n")
        return usage.read({})[0]

    monkeypatch.setattr(usage, "ADAPTERS", tmp_path)
    found = usage.rates(counted(10), counted(60), 2)
    assert {name: rate for name, rate in found.items() if ":" in name} == {
        "infiniband_in:mlx5_0": 100,
        "roce_in:mlx5_1": 100,
    }


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        (None, ["accelerator:gpu0", "accelerator_memory:gpu0", "accelerator_memory:gpu1/mig7"]),
        ("0", ["accelerator:gpu0", "accelerator_memory:gpu0"]),
        ("MIG-1", ["accelerator_memory:gpu1/mig7"]),
        ("", []),
    ],
)
def test_a_mig_slice_has_memory_and_no_made_up_use(monkeypatch, visible, names):
    def only(answers):
        def answer(*key):
            if key not in answers:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answers[key]

        return answer

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name, function in {
        "Count": lambda: 2,
        "HandleByIndex": "GPU-{}".format,
        "UUID": str,
        "MaxMigDeviceCount": only({("GPU-1",): 7}),
        "MigDeviceHandleByIndex": only({("GPU-1", 2): "MIG-1"}),
        "GpuInstanceId": only({("MIG-1",): 7}),
        "MemoryInfo": lambda card: pynvml.c_nvmlMemory_t(used=5),
        "UtilizationRates": only({("GPU-0",): pynvml.c_nvmlUtilization_t(gpu=80)}),
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", function)
    cards = usage.accelerators({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert sorted(usage.read(cards)[1]) == [*names, "memory"]
