# Table III.
_base_ = ["../../../configs/distill/distill_semantickitti.py"]
model = dict(sequence_teacher=dict(pooling=dict(type="GridPool")))
