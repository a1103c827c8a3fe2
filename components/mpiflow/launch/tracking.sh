# For a job with `tracking`: MLflow's own variables, for any client in any language.
export MPIFLOW_TRACKING="${MPIFLOW_OUTPUT%/*}/tracking"
unset MLFLOW_RUN_ID MLFLOW_EXPERIMENT_ID
if [ -f "$MPIFLOW_TRACKING/run-id" ]; then read -r MLFLOW_RUN_ID <"$MPIFLOW_TRACKING/run-id" && export MLFLOW_RUN_ID; fi
mpiflow_secret=${MPIFLOW_TRACKING_SECRET:-/nonexistent}
for mpiflow_key in TRACKING_TOKEN:token TRACKING_USERNAME:username TRACKING_PASSWORD:password \
  TRACKING_INSECURE_TLS:- WORKSPACE:-; do
  for mpiflow_file in "$mpiflow_secret/${mpiflow_key#*:}" "$mpiflow_secret/MLFLOW_${mpiflow_key%:*}"; do
    [ -f "$mpiflow_file" ] || continue
    read -r mpiflow_value <"$mpiflow_file"
    mpiflow_value=${mpiflow_value#"$(printf '\357\273\277')"}
    mpiflow_value=${mpiflow_value%"$(printf '\r')"}
    export "MLFLOW_${mpiflow_key%:*}=${mpiflow_value#Bearer }"
  done
done
# MLflow would prefer a password to the token.
if [ -f "$mpiflow_secret/token" ] || [ -f "$mpiflow_secret/MLFLOW_TRACKING_TOKEN" ]; then
  unset MLFLOW_TRACKING_USERNAME MLFLOW_TRACKING_PASSWORD
fi
for mpiflow_file in "$mpiflow_secret/ca.crt" "$MPIFLOW_TRACKING/ca.pem"; do
  if [ -f "$mpiflow_file" ] && [ -z "${MLFLOW_TRACKING_INSECURE_TLS:-}" ]; then
    export MLFLOW_TRACKING_SERVER_CERT_PATH="$mpiflow_file"
  fi
done
