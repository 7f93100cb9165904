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
  local cells=(jaxinc sweep small/detect --data "$data/bccd")
  local both=("${cells[@]}" --data "$data/playing_cards" "start=$out/first/afd/seed-{seed}/model"
    --out "$out/distillation")
  "${cells[@]}" --seeds 0,1 --out "$out/first"
  "${both[@]}" --seeds 0,1 --methods finetune,attention,feature,lwf,afd-td,afd-bu,afd
  "${both[@]}" --seeds 0 --vary memory=20
}

exemplars() {
  local place=$out/exemplars
  local cells=(jaxinc sweep "$here/boxes.yaml" --seeds 0 --methods finetune --data "$data/bccd"
    balance=true)
  local both=("${cells[@]}" --data "$data/playing_cards" epochs=1
    "start=$place/first/finetune/seed-{seed}/model")
  "${cells[@]}" --out "$place/first"
  "${both[@]}" --out "$place/number" --vary memory=0,3,6,24
  "${both[@]}" --out "$place/sampling" --vary sampling=random,hard memory=6
}

scenes=$out/rendered-scenes
on_scenes=(jaxinc sweep "$here/boxes.yaml" --seeds 0 --data "$scenes/set1-photo")
after_scenes=("${on_scenes[@]}" "start=$out/gaps/first/finetune/seed-{seed}/model")

first_scenes() {
  jaxinc render toys --out "$scenes" --objects 8 --size 160 scenes=40 test_scenes=60 class_sets=2 \
    "looks=[photo, watercolor]"
  "${on_scenes[@]}" --methods finetune --out "$out/gaps/first" epochs=14
}

gaps() {
  first_scenes
  for second in set1-watercolor set2-photo; do
    "${after_scenes[@]}" --data "$scenes/$second" --methods finetune --out "$out/gaps/$second" epochs=8
  done
}

three() {
  first_scenes
  "${after_scenes[@]}" --data "$data/bccd" --data "$data/playing_cards" --methods finetune,afd \
    --out "$out/three" epochs=1 memory=6
}

[ $# -gt 0 ] || set -- toys cifar distillation exemplars gaps three
for part; do "$part"; done
