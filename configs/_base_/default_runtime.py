custom_imports = dict(imports=["rpvnet_plugin"])
default_scope = "mmdet3d"
runner_type = "SegRunner"

default_hooks = dict(
    logger=dict(type="TimelyLoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=3),
    plain_checkpoint=dict(type="PlainCheckpointHook"),
    before_and_after=dict(type="BeforeAndAfterHook"),
    visualization=dict(type="Det3DVisualizationHook", vis_task="lidar_seg", draw=False),
)
env_cfg = dict(
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),  # gloo where there is no GPU
)
log_processor = dict(type="LogProcessor", window_size=50)
randomness = dict(seed=0)

amp = None  # True or False; None is bfloat16 where the device has it
sync_bn = None  # "torch" shares batch statistics between processes
load_from = None
resume = False

val_cfg = dict()
test_cfg = dict()
