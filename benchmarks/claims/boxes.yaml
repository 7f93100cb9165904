# small/detect at half of its scale, with the anchors halved to match. Nothing was tuned at this size.
extends: small/detect
scale: 160
anchors: [12, 24, 48, 96]
balance: false
lr: 0.005
epochs: 2
rois: 16
candidates: 600
proposals: 100
test_proposals: 60
