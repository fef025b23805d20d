echo "hpcflow-cache=$HPCFLOW_CACHE_DIR"
echo "hpcflow-environment=$environment"
[[ ! -e $environment/ready && -z $HPCFLOW_ENVIRONMENT ]] || echo hpcflow-ready=1
place=$HPCFLOW_CACHE_DIR
until [[ -e $place ]]; do place=$(dirname "$place"); done
[[ ! -d $place || ! -w $place ]] || echo "hpcflow-free=$(($(stat --file-system --format='%a*%S' "$place")))"
