_wafertool() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} words options
  case " ${COMP_WORDS[*]:1:COMP_CWORD-1} " in
    ' synth maps '*)
      words='' options='-o --output --count --side --seed --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' synth cdsem '*)
      words='' options='-o --output --stage --repeats --baseline --inline --after --defocus-nm --dose-percent --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --stage) words='sem resist aerial' ;;
      esac
      ;;
    ' synth sem '*)
      words='' options='-o --output --pattern --size --pixel-size --pitch --cd --roughness --correlation-length --exponent --angle --bloom --blur --dose --scan-noise --flaws --frames --bits --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --pattern) words='lines holes' ;;
      esac
      ;;
    ' synth dicing '*)
      words='' options='-o --output --size --pitch --cut --faults --chips --pixel-size --seed --wafer --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --cut) words='laser blade' ;;
      esac
      ;;
    ' synth wafer '*)
      words='' options='-o --output --preset --size --height --pixel-size --layers --defects --wide-defects --round --stitched --single-field --grey --bits --designs --tray --no-tray --undrawn --mask-defect --grain --glow --saturation --distortion --jpeg-quality --seed --wafer --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --preset) words='stitched published microscope' ;;
      esac
      ;;
    ' synth '*)
      words='wafer dicing sem cdsem maps' options='-h --help'
      ;;
    ' monitor '*)
      words='' options='--baseline --matrix --calibrate --all --false-alarms --charts --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' probe '*)
      words='' options='-o --output --model --classifier --refits --plot --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --classifier) words='auto linear svm ensemble' ;;
      esac
      ;;
    ' vtl '*)
      words='' options='--features --kind --perona-malik --tile --plot --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --kind) words='auto image map' ;;
      esac
      ;;
    ' measure '*)
      words='' options='--pixel-size --threshold --polarity --features --psd --overlay --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --polarity) words='bright dark' ;;
      esac
      ;;
    ' restore '*)
      words='' options='-o --output --method --deblur --no-deblur --psf --average --model --save-model --save-kernel --pixel-size --preset --steps --image-tv --kernel-tv --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --method) words='edges dip' ;;
        --preset) words='lines 2d' ;;
      esac
      ;;
    ' classify-streets '*)
      words='' options='--model -o --output --lot --wafer --slot --fail-above --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' train-streets '*)
      words='' options='-o --output --labels --arch --on --confusion --time-limit --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --arch) words='traced cnn knn svm mlp' ;;
        --on) words='streets chips border' ;;
      esac
      ;;
    ' attend '*)
      words='' options='-o --output --method --pixel-size --street-px --pattern --crops --border-model --sketches --suppression --fixations --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --method) words='profile attention' ;;
      esac
      ;;
    ' info '*)
      words='' options='--cell --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' evaluate '*)
      words='' options='--metrics --patch --plot --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' export '*)
      words='' options='--format -o --output --recipe --lot --wafer --slot --step --notch --wafer-size --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --format) words='klarf lyrdb g85 sinf' ;;
        --notch) words='down left up right' ;;
      esac
      ;;
    ' report '*)
      words='' options='-o --output --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' judge '*)
      words='' options='--recipe --sensitivity --threshold --min-capture-rate --die-cells --die-pitch --die-origin --lot --wafer --slot --step --notch --wafer-size --fail-above --discard-edits --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --notch) words='down left up right' ;;
      esac
      ;;
    ' defects '*)
      words='' options='--threshold --sensitivity --min-capture-rate --since --recipe --die-cells --die-pitch --die-origin --fail-above --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' scoremap '*)
      words='' options='-o --output --metric --window --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --metric) words='default l1 l2 psnr ssim haarpsi lpips k-off dice ce focal' ;;
      esac
      ;;
    ' simulate '*)
      words='' options='--model -o --output --seed --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' train-sim '*)
      words='' options='-o --output --arch --loss --schedule --size --epochs --steps --time-limit --log --best --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --arch) words='lean unet tree pix2pixhd' ;;
        --loss) words='robust l2 lpips ce focal' ;;
        --schedule) words='brisk adam sgd' ;;
        --size) words='narrow published' ;;
      esac
      ;;
    ' tile '*)
      words='' options='-o --output --size --min-variance --seed --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' quantize '*)
      words='' options='-o --output --colors --seed --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' align '*)
      words='' options='-o --output --pixel-size --layers --cell --near --points --edge-exclusion --recipe --seed --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' rasterize '*)
      words='' options='-o --output --pixel-size --layers --cell --window --binary --device --threads --scheduler --verbose -v -h --help'
      ;;
    ' inspect '*)
      words='' options='-o --output --pixel-size --layers --cell --near --points --edge-exclusion --model --sensitivity --min-capture-rate --recipe --die-cells --die-pitch --die-origin --lot --wafer --slot --step --notch --wafer-size --fail-above --discard-edits --steps --time-limit --seed --device --threads --scheduler --verbose -v -h --help'
      case $previous in
        --notch) words='down left up right' ;;
      esac
      ;;
    ' '*)
      words='inspect rasterize align quantize tile train-sim simulate scoremap defects judge report export evaluate info attend train-streets classify-streets restore measure vtl probe monitor synth' options='--version -h --help'
      ;;
  esac
  [[ $current == -* ]] && words=$options
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _wafertool wafertool
