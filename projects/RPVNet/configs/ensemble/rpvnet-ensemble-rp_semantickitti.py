_base_ = ["rpvnet-ensemble-rpv_semantickitti.py"]
model = dict(members=_base_.members[:2])
