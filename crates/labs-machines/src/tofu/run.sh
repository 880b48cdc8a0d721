# Applies or destroys one module. Its argument is `apply` or `destroy`.
set -eu
inputs=/tofu/inputs
mkdir /tofu/work/module
cd /tofu/work/module

if [ -s $inputs/git-url ]; then
    # Through the environment, so that these also hold for the modules that this one fetches.
    if [ -s $inputs/git-password ]; then
        export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="credential.$(cat $inputs/git-origin).helper"
        export GIT_CONFIG_VALUE_0="!f() { printf 'username=%s\npassword=%s\n' \"\$(cat $inputs/git-username)\" \"\$(cat $inputs/git-password)\"; }; f"
    fi
    if [ -s $inputs/git-ssh-privatekey ]; then
        hosts="UserKnownHostsFile=$HOME/known_hosts -o StrictHostKeyChecking=accept-new"
        [ ! -s $inputs/git-known_hosts ] || hosts="UserKnownHostsFile=$inputs/git-known_hosts -o StrictHostKeyChecking=yes"
        export GIT_SSH_COMMAND="ssh -i $inputs/git-ssh-privatekey -o $hosts"
    fi
    git clone --quiet -- "$(cat $inputs/git-url)" .
    [ ! -s $inputs/git-revision ] || git checkout --quiet "$(cat $inputs/git-revision)" --
else
    while read -r key path; do
        mkdir -p "$(dirname "./$path")"
        cp "$inputs/$key" "./$path"
    done <$inputs/files
fi

# Initialising the Kubernetes backend lists the namespace's Secrets, which this account must not. Nothing else does,
# so the backend is left out here, and the record that `init` would have made of it is copied in.
tofu init -backend=false -input=false -no-color >/dev/null
mkdir -p .terraform
cp $inputs/backend-record .terraform/terraform.tfstate
cp $inputs/backend zz_roadstead_override.tf.json

# With `exec`, SIGTERM reaches OpenTofu, which then stores its state. Only one Job runs at a time, and a lock would
# outlive one that is killed.
exec tofu "$1" -auto-approve -input=false -no-color -compact-warnings -lock=false -var-file=$inputs/variables.json
