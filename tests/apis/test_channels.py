"""Named columns and earlier sweeps, from a scan's file to a model's first layer and back."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet3d.registry import MODELS
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.export import export_onnx
from rpvnet_plugin.apis.segment import segment
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.checkpoints.description import build_from_config, describe
from rpvnet_plugin.datasets import FolderScans, NuScenesScans, SemanticKittiScans
from rpvnet_plugin.datasets.simulator import Drive, write_log, write_nuscenes, write_semantickitti
from rpvnet_plugin.datasets.simulator.log import point_cloud
from rpvnet_plugin.datasets.simulator.sensors import simulate_drive
from rpvnet_plugin.datasets.simulator.street import build_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.inference.tta import AveragedViews
from rpvnet_plugin.io.ros.types import new_message
from rpvnet_plugin.models import Backbone, Scales
from rpvnet_plugin.models.segmentors import PlainSegmentor
from rpvnet_plugin.runtime import load_config
from rpvnet_plugin.sources.options import StatedDrive
from rpvnet_plugin.structures import Scan, Taxonomy
from tests.fixtures.backbones import BACKBONES
from tests.fixtures.scans import rows_of, save_pcd, save_ply

ROOT = Path(__file__).parents[2]
HEAD, PACK = dict(type="PointHead"), dict(type="PackScan")
NAMES = ("x", "y", "z", "intensity", "ring", "red")
MULTISCAN = "semantickitti-multiscan"


class Spy(Backbone):
    """Keeps what it is given. Each point's features depend on every row."""

    def __init__(self, columns=()):
        super().__init__()
        self.names, self.seen = (*NAMES[:4], *columns), []
        self.out_widths = (len(self.names),)

    def forward(self, batch):
        features = batch.features(self.names)
        self.seen.append(features.numpy())
        return Scales([features - features.mean(0)])


def spying(**settings):
    torch.manual_seed(0)
    return PlainSegmentor(dict(type=Spy), HEAD, **settings).eval()


def loading(**settings):
    return dict(type="LoadScan", **settings)


def in_world(points, pose):
    return points[:, :3] @ pose[:3, :3].T + pose[:3, 3]


@pytest.fixture(autouse=True)
def scope():
    with DefaultScope.overwrite_default_scope("mmdet3d"):
        yield


@pytest.fixture(scope="module")
def wide(street):
    """The street, with each row's number as `ring`, and a colour."""
    return np.c_[street, np.arange(len(street)), np.arange(len(street)) % 256].astype("f4")


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    root = tmp_path_factory.mktemp("drives")
    return write_semantickitti(root, {0: 4, 8: 3}, columns=90, drives=True)


# Columns


def test_columns_reach_a_users_backbone_from_files_arrays_tables_and_messages(wide, tmp_path):
    import pandas as pd

    save_pcd(tmp_path / "a.pcd", wide, "binary", NAMES)
    save_ply(tmp_path / "a.ply", wide, (*NAMES[:4], "scalar_Ring", "red"))
    wide.tofile(tmp_path / "a.bin")
    packed = np.c_[wide[:, :5], (wide[:, 5].astype("u4") << 16 | 0x0102).view("f4")]
    message = point_cloud(wide[:, :4], "lidar", 0)
    for at, name in ((16, "ring"), (20, "rgb")):
        message.fields.append(new_message("sensor_msgs/msg/PointField", name, at, 7, 1))
    message.data, message.point_step = packed.view("u1").ravel(), 24
    message.row_step = packed.nbytes

    model = spying(columns=("red/255", "ring"))
    segmenter = Segmenter(model, sensor=dict(columns=NAMES), tta=True)
    frame = pd.DataFrame(wide, columns=NAMES).iloc[:, ::-1]
    for scan in (*tmp_path.iterdir(), wide, rows_of(wide, NAMES), frame, message):
        model.backbone.seen.clear()
        assert segmenter(scan).points.shape == (len(wide), 4)
        assert len(model.backbone.seen) == 4
        for seen in model.backbone.seen:
            np.testing.assert_allclose(seen[:, 4:], wide[:, [5, 4]] / (255, 1), rtol=1e-6)


def test_a_scan_without_the_column_is_refused_with_what_it_has(wide):
    model = spying(columns=["ring"])
    with pytest.raises(InputError, match="column 'ring'.* has x, y, z, intensity, column 5; "):
        Segmenter(model)(wide[:, :5])
    assert len(Segmenter(model, sensor=dict(columns=NAMES[:5]))(wide[:, :5]).labels) == len(wide)
    with pytest.raises(InputError, match=r"\(N, 4\).* got \(\d+, 5\)"):
        spying()({"points": [torch.tensor(wide[:, :5])]})


def test_values_that_are_not_finite_become_zero():
    values = np.array([np.nan, np.inf, 1e300, 3.0])
    scan = Scan.from_fields(dict(x=values, y=values, z=values, time=values), "a scan")
    assert scan.channels(["time/1e-1"])[0].tolist() == [0, 0, 0, 30]


@pytest.mark.parametrize(
    "settings",
    [dict(columns=each) for each in ("ring", ["a", "a/2"], ["z"], ["age"], ["a/0"], ["a/b"], [""])]
    + [dict(sweeps=each) for each in (0, 1.5, "2")],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match="column|sweeps"):
        spying(**settings)


def test_a_backbone_that_takes_no_columns_is_refused():
    class Deaf(Spy):
        def __init__(self):
            super().__init__()

    with pytest.raises(InputError, match="Deaf would not read ring"):
        PlainSegmentor(dict(type=Deaf), HEAD, columns=["ring"])


VOXELS = dict(widths=(16,) * 5, depths=(1,) * 4, voxel_size=0.3)
OURS = [*BACKBONES, dict(type="MinkowskiUNet", **VOXELS), dict(type="SPVCNN", **VOXELS)]
CONFIGS = [dict(type="PlainSegmentor", backbone=each, decode_head=HEAD) for each in OURS]


@pytest.mark.parametrize("name", [*range(len(CONFIGS)), "rpvnet-tiny", "cylinder3d-tiny"])
def test_a_column_comes_last_so_that_weights_without_it_give_what_they_gave(name, wide):
    config = load_config(name).model if isinstance(name, str) else CONFIGS[name]
    torch.manual_seed(0)
    old = load_model(name) if name == "rpvnet-tiny" else build_from_config(config).eval()
    new = build_from_config(dict(config, columns=["ring"])).eval()
    points, grown = torch.tensor(wide[::8, :5]), []
    with torch.no_grad():
        for key, tensor in old.state_dict().items():
            target = new.state_dict()[key]
            if target.shape != tensor.shape and target.ndim > 1:
                grown.append(target.zero_())
            target[tuple(map(slice, tensor.shape))] = tensor
        expected = old({"points": [points[:, :4]]})
        torch.testing.assert_close(new({"points": [points]}), expected, atol=1e-3, rtol=1e-3)
        for weight in grown:
            weight[:, -1] = 1
        assert not torch.allclose(new.train(False)({"points": [points]}), expected, atol=1e-3)


def test_models_inside_models_share_their_channels_and_the_header_keeps_them():
    member = dict(CONFIGS[0], columns=["ring"], sweeps=2)
    students = dict(type="Distiller", student=CONFIGS[0], sequence_teacher=OURS[0], scales=1)
    for config in (
        dict(type="SoftmaxEnsemble", members=[member, member]),
        dict(students, columns=["ring"], sweeps=2),
        dict(students, student=member),
    ):
        header = json.loads(describe(build_from_config(config), config).to_json())
        assert build_from_config(header["model"]).channels == ("ring", "age")
    assert describe(MODELS.build(CONFIGS[0]), CONFIGS[0]).model.keys() == CONFIGS[0].keys()


def test_export_refuses_further_channels_by_name(tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the `export` extra")
    with pytest.raises(InputError, match="also reads ring, age"):
        export_onnx(spying(columns=["ring"], sweeps=2), tmp_path / "a.onnx", sensor="semantickitti")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sweeps", [1, 3])
def test_every_augmentation_keeps_each_point_with_its_columns(sweeps, tmp_path):
    """The column holds each point's class, so it must equal its label whatever happens."""
    taxonomy, poses = Taxonomy.load("semantickitti"), []
    for frame, scan in enumerate(simulate_drive(1, 3, "semantickitti", 200)):
        rows = np.c_[scan.points, taxonomy.to_classes(scan.labels), scan.labels & 0xFFFF]
        save_pcd(tmp_path / f"{frame}.pcd", rows, "binary", (*NAMES[:4], "kind", "label"))
        poses.append(scan.pose[:3].ravel())
    np.savetxt(tmp_path / "poses.txt", poses)
    pipeline = [
        loading(columns=["kind"], sweeps=sweeps),
        dict(type="InstanceCutMix", classes=["car"], min_points=5),
        *(dict(type=kind, prob=1) for kind in ("SwapSector", "SwapBeams", "RandomBeamDrop")),
        *(dict(type=f"Random{kind}", prob=1) for kind in ("ColumnDrop", "RangeNoise", "Intensity")),
        dict(type="RandomPose", tilt=2, shift=1),
    ]
    for steps in (pipeline[:2], pipeline):
        data = FolderScans(tmp_path, "semantickitti", "all", pipeline=[*steps, PACK])
        np.random.seed(0)
        packed = data[2]
        points, truth = packed["inputs"]["points"], packed["data_samples"].gt_pts_seg
        newest = points[:, -1] == 0 if sweeps > 1 else torch.ones(len(points), dtype=torch.bool)
        assert points.shape[1] == 5 + (sweeps > 1) and newest.all() == (sweeps == 1)
        assert torch.equal(points[newest, 4], truth.pts_semantic_mask[newest].float())
        assert (truth.pts_semantic_mask[~newest] == taxonomy.ignore_index).all()
        assert (truth.pasted & newest).any()


def test_data_that_is_loaded_for_another_model_is_refused(drives):
    with pytest.raises(InputError, match="000000.bin: the model needs the column 'ring'"):
        SemanticKittiScans(drives, pipeline=[loading(columns=["ring"])])
    for loaded, message in ((dict(sweeps=2), "give both the same"), ({}, "Give LoadScan")):
        batch = pseudo_collate([SemanticKittiScans(drives, pipeline=[loading(**loaded), PACK])[1]])
        with pytest.raises(InputError, match=message):
            spying(sweeps=3)(**batch, mode="loss")


# Sweeps


def test_semantickittis_earlier_sweeps_lie_where_the_simulator_put_them(drives):
    data = SemanticKittiScans(drives, pipeline=[loading(sweeps=3), PACK], test_mode=True)
    scans = list(simulate_drive(0, 4, "semantickitti", 90))
    for frame, scan in enumerate(scans):
        inputs, earlier = data[frame]["inputs"], scans[:frame][::-1][:2]
        assert np.array_equal(inputs["points"], np.c_[scan.points, np.zeros(len(scan.points))])
        expected = [np.zeros((0, 5))] + [
            np.c_[in_world(s.points, s.pose), s.points[:, 3], np.full(len(s.points), 0.1 * age)]
            for age, s in enumerate(earlier, 1)
        ]
        past = inputs["past"].numpy()
        found = np.c_[in_world(past, scan.pose), past[:, 3:]]
        np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-4)


def test_a_gap_ends_the_past_and_a_drive_without_poses_is_refused(drives, tmp_path):
    folder = shutil.copytree(drives, tmp_path / "data") / "sequences/00"
    np.savetxt(folder / "times.txt", [0, 0.1, 5, 5.1])
    options = dict(pipeline=[loading(sweeps=4), PACK], test_mode=True)
    past = SemanticKittiScans(tmp_path / "data", **options)[3]["inputs"]["past"]
    assert past[:, 4].unique().tolist() == pytest.approx([0.1])
    (folder / "poses.txt").unlink()
    with pytest.raises(InputError, match="velodyne has no poses"):
        SemanticKittiScans(tmp_path / "data", **options)


def test_nuscenes_sweeps_and_rings_are_the_devkits(tmp_path):
    from nuscenes import NuScenes
    from nuscenes.utils.data_classes import LidarPointCloud

    root = write_nuscenes(tmp_path, frames=2, columns=20, streets=2)
    table = root / "v1.0-mini/sample_data.json"
    records = json.loads(table.read_text())
    lidar = [record for record in records if "LIDAR" in record["filename"]]
    (root / "sweeps").mkdir()
    for first, second in zip(lidar[::2], lidar[1::2]):  # a sweep between each two key frames
        camera = records[records.index(second) + 1]  # which has another pose and time
        between = dict(second, token=f"before {second['token']}", is_key_frame=False)
        between.update({key: camera[key] for key in ("ego_pose_token", "timestamp")})
        between.update(prev=first["token"], filename=f"sweeps/{second['token']}.pcd.bin")
        np.fromfile(root / first["filename"], "f4")[:500].tofile(root / between["filename"])
        second["prev"] = between["token"]
        records.append(between)
    table.write_text(json.dumps(records))

    pipeline = [loading(columns=["ring"], sweeps=3), PACK]
    data, tables = NuScenesScans(root, "mini_val", pipeline=pipeline), NuScenes(dataroot=str(root))
    for index in (0, 1):
        info, points = data.scan_info(index), data[index]["inputs"]["points"].numpy()
        record = tables.get("sample_data", Path(info["name"]).name)
        sample = tables.get("sample", record["sample_token"])
        cloud, ages = LidarPointCloud.from_file_multisweep(
            tables, sample, "LIDAR_TOP", "LIDAR_TOP", nsweeps=3, min_distance=0
        )
        assert len(np.unique(ages)) == (1, 3)[index]
        expected = np.c_[cloud.points.T / (1, 1, 1, 255), ages.T]
        np.testing.assert_allclose(points[:, [0, 1, 2, 3, 5]], expected, atol=1e-3)
        rings = np.fromfile(info["lidar_path"], "f4")[4::5]
        assert np.array_equal(points[: len(rings), 4], rings)
    shutil.rmtree(root / "sweeps")
    with pytest.raises(InputError, match="sweeps/.* is missing; unpack"):
        data[1]


def test_an_index_a_stream_and_segment_give_a_model_the_same_sweeps(tmp_path):
    """The sensor leans by 8 degrees, so its poses are not those of the levelled points."""
    drive, sensor = Drive(sweeps=3, columns=120), dict(rotation=(0, 8, 0), height=1.8)
    folder, scans = drive.write_sequence(tmp_path / "drive"), [scan for _, scan in drive.scans()]
    pipeline = [loading(labels=False, sweeps=3), PACK]
    data = FolderScans(
        folder, "semantickitti", "all", sensor=sensor, pipeline=pipeline, test_mode=True
    )
    model = spying(sweeps=3)
    (sample,) = model.test_step(pseudo_collate([data[2]]))
    expected, labels = model.backbone.seen.pop(), sample.pred_pts_seg.pts_semantic_mask.numpy()
    level_pose = drive.vehicle(list(drive.scans())[2][0])
    level_pose[:3, 3] = scans[2].pose[:3, 3] - (0, 0, 1.8 - model.sensor.height)
    world = np.concatenate([in_world(scan.points, scan.pose) for scan in scans[::-1]])
    np.testing.assert_allclose(in_world(expected, level_pose), world, atol=1e-3)

    segmenter = Segmenter(model, sensor=sensor)
    for fuse in (True, False):
        stream = segmenter.stream(fuse)
        *_, result = [stream(scan.points, scan.pose) for scan in scans]
        np.testing.assert_allclose(model.backbone.seen.pop(), expected, atol=1e-3)
        assert result.points.shape == scans[2].points.shape
    assert (result.labels == labels).mean() > 0.999
    assert not any("history" in note or "lone" in note for note in result.notes)

    log = write_log(tmp_path / "log", Drive(3, 120, (8, 8)).messages())
    for given in (folder, log):
        last = max(segment(segmenter, [given], tmp_path / f"out_{given.name}").paths)
        np.testing.assert_allclose(model.backbone.seen.pop(), expected, atol=1e-3)
        assert (np.fromfile(last, "u4") == result.raw_ids).mean() > 0.999

    after_gap = [stream(scans[2].points, scans[2].pose, time=time) for time in (1, 9)]
    assert "history was reset" in after_gap[1].notes[-1]
    assert "lone scan" in segmenter(scans[2].points).notes[-1]
    np.testing.assert_array_equal(*model.backbone.seen[-2:])


def test_a_file_of_poses_gives_a_model_its_past_without_fusion(tmp_path):
    folder = Drive(sweeps=2, columns=120).write_sequence(tmp_path / "drive")
    poses = (folder / "poses.txt").rename(tmp_path / "elsewhere.txt")
    model = spying(sweeps=2)
    segment(Segmenter(model), [folder], tmp_path / "out", drive=StatedDrive(poses))
    assert [seen[:, 4].max() for seen in model.backbone.seen] == pytest.approx([0, 0.1])


def test_a_stream_drops_the_past_where_the_poses_do_not_fit():
    model = spying(sweeps=2)
    stream, results = Segmenter(model, sensor="semantickitti").stream(fuse=False), []
    for frame, scan in enumerate(simulate_drive(0, 3, "semantickitti", 360)):
        wrong = scan.pose + (frame == 2) * 1.5 * np.eye(4, k=2) * (
            0,
            0,
            0,
            1,
        )  # the last jumps sideways
        results.append(stream(scan.points, wrong, time=frame / 20))
    assert [seen[:, 4].max() for seen in model.backbone.seen] == pytest.approx([0, 0.05, 0])
    assert "do not fit the sweeps, so the sweep history was reset" in results[2].notes[-1]


def test_averaged_views_turn_the_past_with_each_scan_of_a_batch(drives):
    data = SemanticKittiScans(drives, pipeline=[loading(sweeps=2), PACK], test_mode=True)
    model, packed = spying(sweeps=2), [data[0], data[2]]
    samples = AveragedViews(model, rotations=(180,)).test_step(pseudo_collate(packed))
    rows = torch.cat([each["inputs"][key] for each in packed for key in ("points", "past")])
    np.testing.assert_allclose(model.backbone.seen[0], rows.numpy() * (-1, -1, 1, 1, 1), atol=1e-4)
    for sample, each in zip(samples, packed):
        assert len(sample.pred_pts_seg.pts_semantic_mask) == len(each["inputs"]["points"])


def test_the_multi_scan_classes_are_the_benchmarks():
    """Against the two learning maps of semantic-kitti-api's semantic-kitti-all.yaml."""
    single, multi = map(Taxonomy.load, ("semantickitti", MULTISCAN))
    still = np.array([raw for raw in single.known_ids if raw < 252])
    assert multi.names[:19] == single.names and set(multi.known_ids) == set(single.known_ids)
    assert np.array_equal(
        multi.to_raw(multi.to_classes(still)), single.to_raw(single.to_classes(still))
    )
    assert (multi.to_classes(np.arange(252, 260)) + 1).tolist() == [20, 21, 22, 23, 24, 24, 25, 24]
    assert multi.to_raw(np.arange(19, 25)).tolist() == [252, 253, 254, 255, 259, 258]


def test_only_their_motion_tells_simulated_cars_apart():
    first, _, last = (scan.scene for scan in simulate_drive(5, 3, "semantickitti", 8))
    assert np.array_equal(last.centre, build_street(np.random.default_rng(5)).centre)
    travel, raw = np.linalg.norm(last.centre - first.centre, axis=1), last.label & 0xFFFF
    assert (travel[raw == 252] >= 1).all() and not travel[raw != 252].any()
    assert 0.25 < (raw == 252).sum() / np.isin(raw, (10, 252)).sum() < 0.75


def test_the_moving_cars_script_runs(tmp_path, capsys):
    runpy.run_path(ROOT / "projects/RPVNet/moving_cars.py")["main"](tmp_path, 1, 1, steps=2)
    assert capsys.readouterr().out.count("for moving cars") == 2
    assert Segmenter(tmp_path / "sweeps_3/iter_2.pth").model.sweeps == 3
