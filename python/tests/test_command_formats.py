"""A labelled cloud keeps all that its input had."""

import csv
import json
import re
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
import torch
from laspy.vlrs.vlrlist import VLRList
from PIL import Image

import pipelines
from command import MAP, Labeller, exported, points_on_a_lattice, save_las

POINTS = points_on_a_lattice(500)


@pytest.fixture
def expected(labeller):
    labels, scores = (y.numpy() for y in pipelines.run(labeller, POINTS))
    assert len(set(labels)) > 1
    return labels, scores


@pytest.mark.parametrize(
    ("point_format", "version", "source", "target"),
    [
        (3, "1.2", "in.laz", "out.LAZ"),
        (1, "1.3", "in.las", "out.laz"),
        (8, "1.4", "in.laz", "out.las"),
    ],
)
def test_las(point_format, version, source, target, labeller, expected, spvox_run):
    las = save_las(source, POINTS, point_format, version)
    las.header.add_crs(pyproj.CRS.from_epsg(25832))
    las.add_extra_dim(laspy.ExtraBytesParams("scores_1", "i2", scales=[0.1], offsets=[5]))
    las.scores_1 = np.arange(500) / 10
    if version == "1.4":
        las.evlrs = VLRList([laspy.VLR("survey", 7, record_data=b"notes")])
    las.write(source)
    spvox_run("run", labeller, source, "-o", target)

    found = laspy.read(target)
    assert found.header.are_points_compressed == target.lower().endswith("z")
    assert found.header.parse_crs().to_epsg() == 25832 and found.header.version == version
    assert [r.record_data for r in found.evlrs or ()] == [b"notes"] * (version == "1.4")
    for name in {"x", "y", "z", *las.point_format.dimension_names} - {"classification"}:
        assert np.array_equal(found[name], las[name]), name
    assert np.array_equal(found.classification, expected[0])
    assert np.array_equal([found.scores_0, found.extra_scores_1, found.scores_2], expected[1].T)


@pytest.mark.parametrize("middle", ["ply", "npy"])
def test_las_through_another_format_and_back(middle, labeller, expected, spvox_run):
    las = save_las("in.las", POINTS, 7, "1.4")
    las.header.add_crs(pyproj.CRS.from_epsg(25832))
    las.write("in.las")
    spvox_run("run", labeller, "in.las", "-o", f"middle.{middle}")
    spvox_run("run", labeller, f"middle.{middle}", "-o", "out.las")
    found = laspy.read("out.las")
    assert np.abs(found.xyz - las.xyz).max() < 1e-8
    assert np.array_equal(found.classification, expected[0])
    for name in "gps_time", "intensity", "synthetic":
        assert np.array_equal(found[name], las[name])
    assert (b"UTM zone 32N" in Path(f"middle.{middle}").read_bytes()) == (middle == "ply")


def test_a_class_that_the_point_format_cannot_hold(spvox_run):
    torch.manual_seed(0)
    model = Labeller(200)
    save_las("in.las", POINTS)
    printed = spvox_run("run", exported(model, "a.onnx"), "in.las", "-o", "out.las", status=1)
    assert "classes up to 31" in printed and not Path("out.las").exists()


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("camera", [False, True])
def test_ply_keeps_its_comments_names_and_faces(encoding, camera, labeller, expected, spvox_run):
    order = ">" if "big" in encoding else "<"
    kind = np.dtype([*[(n, f"{order}f8") for n in "xyz"], ("i", f"{order}f4"), ("c", "u1")])
    records = np.rec.fromarrays([*(POINTS[:, :3] + MAP).T, POINTS[:, 3], np.full(500, 9)], kind)

    def file(records, more=""):
        header = (
            f"ply\nformat {encoding} 1.0\ncomment EPSG:25832\n"
            + "element camera 1\nproperty uchar view\n" * camera
            + "element vertex 500\nproperty double x\nproperty double y\nproperty double z\n"
            f"property float scalar_Intensity\nproperty uchar Classification\n{more}"
            "element face 1\nproperty list uchar uchar vertex_indices\nend_header\n"
        )
        if encoding != "ascii":
            return header.encode() + b"\7" * camera + records.tobytes() + bytes([3, 0, 1, 2])
        lines = "".join(" ".join(map(str, row)) + "\n" for row in records)
        return (header + "7\n" * camera + lines + "3 0 1 2\n").encode()

    Path("in.ply").write_bytes(file(records))
    spvox_run("run", labeller, "in.ply", "-o", "out.ply")
    records.c, scores = expected[0], [(f"scores_{i}", f"{order}f4") for i in range(3)]
    labelled = np.rec.fromarrays(
        [*map(records.field, kind.names), *expected[1].T], kind.descr + scores
    )
    more = "".join(f"property float {name}\n" for name, _ in scores)
    assert Path("out.ply").read_bytes() == file(labelled, more)


def test_a_structured_array_keeps_its_shape_names_texts_and_long_integers(
    labeller, expected, spvox_run
):
    kind = [*[(n, ">f4") for n in ("X", "Y", "Z", "Intensity")], ("tag", "U3"), ("time", "u8")]
    times = 2**63 + np.arange(500, dtype="u8")
    records = np.rec.fromarrays([*POINTS.T, np.arange(500).astype(str), times], kind)
    np.save("in.npy", records.reshape(20, 25))
    spvox_run("run", labeller, "in.npy", "-o", "out.npy")
    found = np.load("out.npy")
    assert found.shape == (20, 25) and np.array_equal(found["classification"].ravel(), expected[0])
    assert all(np.array_equal(found[name].ravel(), records[name]) for name, _ in kind)
    spvox_run("run", labeller, "in.npy", "-o", "out.las")
    assert np.array_equal(laspy.read("out.las").time, times)


@pytest.mark.parametrize("form", ["columns", "raw", "named", "pcd"])
def test_other_inputs(form, labeller, expected, spvox_run):
    source, options = {"columns": "in.npy", "pcd": "in.pcd"}.get(form, "in.bin"), []
    if form == "columns":
        np.save(source, np.asfortranarray(POINTS))
    elif form == "pcd":
        header = "FIELDS x y z intensity\r\nPOINTS 500\r\nDATA ascii"
        np.savetxt(source, POINTS, newline="\r\n", header=header.replace("\r", ""), comments="")
    else:
        (POINTS if form == "raw" else POINTS[:, ::-1]).tofile(source)
        options = ["--raw-fields=power,z,y,x", "--fields=x,y,z,Power"] * (form == "named")
    spvox_run("run", labeller, source, "-o", "out.npy", *options)
    found = np.load("out.npy")
    assert np.array_equal(found["scores"], expected[1]) and np.array_equal(found["y"], POINTS[:, 1])


def test_public_clouds_are_read_in_chunks_as_they_are_whole(data, spvox_run):
    model = Labeller()
    model.register_forward_pre_hook(lambda _, x: torch.cat([x[0], x[0][:, :1]], 1))
    pipelines.spconv.export_pipeline(model.eval(), pipelines.cloud(300)[:, :3], "model.onnx")
    for path in [*data.glob("pcd/*.pcd"), *data.glob("ply/*.ply")]:
        spvox_run("run", "model.onnx", path, "-o", "a.npy", chunk=10**6)
        spvox_run("run", "model.onnx", path, "-o", "b.ply", chunk=7 + path.stat().st_size // 500)
        spvox_run("run", "model.onnx", "b.ply", "-o", "b.npy", chunk=10**6)
        whole, cut = np.load("a.npy"), np.load("b.npy")
        assert len(whole) and all(
            np.array_equal(whole[n], cut[n], equal_nan=True)
            for n in whole.dtype.names
            if n != "scores"
        )


@pytest.mark.parametrize("suffix", ["las", "laz", "ply", "npy"])
def test_an_empty_cloud(suffix, labeller, spvox_run):
    np.save("in.npy", POINTS[:0])
    spvox_run("run", labeller, "in.npy", "-o", f"out.{suffix}", "--picture")
    assert re.search(r"points: 0\n.*classification", spvox_run("info", f"out.{suffix}"))


def test_boxes_are_in_the_clouds_coordinates_and_names_stay_text(spvox_run):
    names = ["none", '=HYPERLINK("x")', "1e3,\n"]
    torch.manual_seed(1)
    model = exported(pipelines.Second(), "model.onnx", class_names=names)
    boxes, scores, labels = (y.numpy() for y in pipelines.run(model, POINTS))
    assert set(labels) == {1, 2}
    save_las("in.laz", POINTS)
    origin = "--origin=" + ",".join(map(str, MAP))
    spvox_run("run", model, "in.laz", "-o", "boxes/", origin, "--picture")
    rows = json.loads(Path("boxes/in.json").read_text())
    assert " ".join(rows[0]) == "x y z length width height yaw score label class"
    placed = np.column_stack([boxes + np.pad(MAP, (0, 4)), scores, labels])
    np.testing.assert_allclose([list(row.values())[:-1] for row in rows], placed, 0, 2e-6)
    assert [row["class"] for row in rows] == [names[label] for label in labels]
    assert len(Image.open("boxes/in.png").crop((0, 0, 900, 600)).getcolors()) == 4

    spvox_run("run", model, "in.laz", "-o", "boxes.csv", origin)
    with Path("boxes.csv").open(newline="") as file:
        table = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert table == [row | {"class": row["class"].replace("=", "'=")} for row in rows]
    assert "origin 5120" in spvox_run("run", model, "in.laz", "-o", "amid.json")
    assert "cannot be written as '.laz'" in spvox_run(
        "run", model, "in.laz", "-o", "a.laz", status=1
    )


def test_the_picture_has_a_colour_for_each_label(labeller, expected, spvox_run):
    save_las("in.las", POINTS)
    spvox_run("run", labeller, "in.las", "-o", "out.las", "--picture")
    image = Image.open("out.png")
    assert len(image.crop((0, 0, image.width - 160, image.height)).getcolors()) == 1 + len(
        set(expected[0])
    )


def test_info(labeller, spvox_run):
    save_las("in.laz", POINTS)
    printed = spvox_run("info", labeller, "in.laz")
    for line in "classes: 0 wood, 1 leaf", "total stride: 2 2 2", "tiles: yes", "points: 500":
        assert f"  {line}" in printed
    assert f"y: {MAP[1] + POINTS[:, 1].min():.10g} to" in printed
    assert "back ends: cpu" in spvox_run("info") == spvox_run()


def test_las_1_0_and_waveforms_within_a_file(labeller, expected, spvox_run):
    save_las("old.las", POINTS, 1, "1.1")
    save_las("waves.las", POINTS, 4, "1.3")
    old, waves = (bytearray(Path(f"{name}.las").read_bytes()) for name in ("old", "waves"))
    old[25], waves[6], waves[227:235] = 0, 2, len(waves).to_bytes(8, "little")
    Path("old.las").write_bytes(old)
    Path("waves.las").write_bytes(waves + b"packets")
    spvox_run("run", labeller, "old.las", "waves.las", "-o", "out")
    assert np.array_equal(laspy.read("out/old.las").classification, expected[0])
    start = laspy.read("out/waves.las").header.start_of_waveform_data_packet_record
    assert Path("out/waves.las").read_bytes()[start:] == b"packets"
