#!/usr/bin/env bash
# run.sh DATA OUT [PART ...]: the runs behind the claims in docs/results.md. The same command resumes.
# DATA holds cifar20, cifar100, playing_cards and bccd.
set -euo pipefail
here=$(dirname "$0") data=$1 out=$2
shift 2

labels() {  # NAME DATA OTHER_DATA OTHER_CLASSES [key=value ...]
  local place=$out/$1 sweep=(jaxinc sweep "$here/labels.yaml" --data "$2" "${@:5}") threshold
  "${sweep[@]}" --out "$place/single" --methods lwf,icarl-nd,icarl-d,ridge,joint
  "${sweep[@]}" --out "$place/scratch" pretrained=false
  "${sweep[@]}" --out "$place/repeated" --methods icarl-nd,ridge,joint stream.repeats=3
  threshold=$(jaxinc run "$here/labels.yaml" --data "$3" --out "$place-calibration" "${@:5}" \
    "stream.order=$4" stream.repeats=3 stream.calibrate=true | grep -o 'threshold=[0-9.]*')
  "${sweep[@]}" --out "$place/unsupervised" stream.repeats=3 stream.unsupervised=true "$threshold"
  jaxinc report "$place" --out "$place/report.html"
}

toys() {
  local render=(jaxinc render toys --objects 10 --exposures 3 --frames 15 --size 128 turn_frames=6
    samples=8 backgrounds=4)
  "${render[@]}" --out "$out/rendered-toys" --test-frames 20
  "${render[@]}" --out "$out/other-toys" --test-frames 2 first=200
  labels toys "$out/rendered-toys" "$out/other-toys" random
}

cifar() {
  labels cifar "$data/cifar20" "$data/cifar100" \
    "[apple, bear, bus, chair, clock, dolphin, house, lamp, rose, snake]" \
    image_size=32 stream.images=50 batch_size=50 augment=flip
}

distillation() {
  local cells=(jaxinc sweep small/detect --data "$data/bccd" --seeds 0)
  local both=("${cells[@]}" --data "$data/playing_cards" "start=$out/first/afd/seed-{seed}/model")
  "${cells[@]}" --out "$out/first"
  "${both[@]}" --out "$out/distillation" --methods finetune,attention,feature,lwf,afd-td,afd-bu,afd
  "${both[@]}" --out "$out/distillation" --vary memory=20
}

gaps() {
  local scenes=$out/rendered-scenes second
  jaxinc render toys --out "$scenes" --objects 8 --size 160 scenes=40 test_scenes=20 class_sets=2 \
    "looks=[photo, watercolor]"
  local first=(jaxinc sweep "$here/boxes.yaml" --seeds 0 --methods finetune --data "$scenes/set1-photo")
  "${first[@]}" --out "$out/gaps/first" epochs=14
  for second in set1-watercolor set2-photo; do
    "${first[@]}" --data "$scenes/$second" --out "$out/gaps/$second" epochs=8 \
      "start=$out/gaps/first/finetune/seed-0/model"
  done
}

[ $# -gt 0 ] || set -- toys cifar distillation gaps
for part; do "$part"; done
