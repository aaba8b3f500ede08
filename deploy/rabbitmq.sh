#!/usr/bin/env bash
# Runs a private RabbitMQ node. It listens on loopback, keeps all it has in DIR, and shares
# nothing with any other broker on the machine.
set -euo pipefail

usage() {
    cat >&2 <<'USAGE'
usage: deploy/rabbitmq.sh start DIR [--join OTHER_DIR]   start a node, or start it again
       deploy/rabbitmq.sh stop DIR                       stop it; safe to repeat
       deploy/rabbitmq.sh kill DIR                       crash it with SIGKILL
       deploy/rabbitmq.sh ctl DIR ARGS...                run rabbitmqctl on it
       deploy/rabbitmq.sh fetch                          only obtain the broker

start writes AMQP_PORT, MANAGEMENT_PORT, AMQPS_PORT (with TLS), NODE_NAME and BROKER_VERSION to
DIR/env. The login is guest/guest. It reads these when they exist:
  DIR/extra.conf, DIR/advanced.config       more settings
  DIR/plugins                               more plugins, with commas between them
  DIR/tls/{ca.crt,server.crt,server.key}    an amqps listener that requires a client certificate
RABBITMQ_VERSION=4.2, 3.13 or 3.10 selects the version of a new node.
USAGE
    exit 2
}

fail() {
    echo "error: $*" >&2
    exit 1
}

fail_with_log() {
    tail -n 80 "$dir/node.log" >&2
    fail "$*; its log is $dir/node.log"
}

# Makes the choices that a node keeps for life. A cluster shares its cookie, epmd and version.
create_node() {
    local seed=$1 ports
    ports=$("$here/free_ports.py" 5)
    if [[ -n $seed ]]; then
        load_node "$seed"
        read -r amqp_port amqps_port management_port dist_port _ <<<"$ports"
    else
        broker_path=$("$here/fetch-rabbitmq.sh")
        cookie=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        read -r amqp_port amqps_port management_port dist_port epmd_port <<<"$ports"
    fi
    node_name=backstop-$dist_port@localhost
    (
        umask 077
        mkdir -p "$dir/home"
        printf %s "$cookie" >"$dir/home/.erlang.cookie"
        for name in broker_path cookie node_name {amqp,amqps,management,dist,epmd}_port; do
            printf '%s=%q\n' "$name" "${!name}"
        done >"$dir/node.sh"
    )
}

load_node() {
    [[ -f $1/node.sh ]] || fail "no node was started in $1"
    # shellcheck source=/dev/null
    . "$1/node.sh"
}

has_tls() {
    [[ -f $dir/tls/ca.crt && -f $dir/tls/server.crt && -f $dir/tls/server.key ]]
}

write_settings() {
    local plugins=rabbitmq_management
    if [[ -s $dir/plugins ]]; then plugins+=", $(<"$dir/plugins")"; fi
    : >"$dir/rabbitmq-env.conf"
    rm -rf "$dir/conf.d"
    mkdir "$dir/conf.d"
    cat >"$dir/conf.d/10-node.conf" <<CONF
listeners.tcp.1 = 127.0.0.1:$amqp_port
management.tcp.ip = 127.0.0.1
management.tcp.port = $management_port
CONF
    if has_tls; then
        plugins+=', rabbitmq_auth_mechanism_ssl'
        cat >"$dir/conf.d/20-tls.conf" <<CONF
listeners.ssl.1 = 127.0.0.1:$amqps_port
ssl_options.cacertfile = $dir/tls/ca.crt
ssl_options.certfile = $dir/tls/server.crt
ssl_options.keyfile = $dir/tls/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = EXTERNAL
ssl_cert_login_from = common_name
CONF
    fi
    echo "[$plugins]." >"$dir/enabled_plugins"
    if [[ -f $dir/extra.conf ]]; then
        cp "$dir/extra.conf" "$dir/conf.d/30-extra.conf"
    fi
}

# Replaces this shell with a program of the node's. No variable of the caller's gets through, since
# one could point it at another broker.
exec_as_node() {
    exec env -i PATH="$broker_path:$PATH" HOME="$dir/home" LANG=C.UTF-8 \
        ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="$epmd_port" ERL_CRASH_DUMP="$dir/erl_crash.dump" \
        ERL_AFLAGS='-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none' \
        RABBITMQ_SCHEDULER_BIND_TYPE=u \
        RABBITMQ_NODENAME="$node_name" RABBITMQ_DIST_PORT="$dist_port" \
        RABBITMQ_CTL_DIST_PORT_MIN=0 RABBITMQ_CTL_DIST_PORT_MAX=0 \
        RABBITMQ_CONF_ENV_FILE="$dir/rabbitmq-env.conf" \
        RABBITMQ_CONFIG_FILE="$dir/rabbitmq.conf" RABBITMQ_CONFIG_FILES="$dir/conf.d" \
        RABBITMQ_ADVANCED_CONFIG_FILE="$dir/advanced.config" \
        RABBITMQ_ENABLED_PLUGINS_FILE="$dir/enabled_plugins" \
        RABBITMQ_MNESIA_BASE="$dir/data" RABBITMQ_LOG_BASE="$dir" RABBITMQ_LOGS=- \
        "$@"
}

as_node() {
    (exec_as_node "$@")
}

launch() {
    write_settings
    # Job control gives the node its own process group, out of reach of the caller's Ctrl-C.
    set -m
    # ALLOW_INPUT makes the launcher exec Erlang, so the process that we record is the node itself.
    exec_as_node RABBITMQ_ALLOW_INPUT=true rabbitmq-server -noinput -backstop_node "$node_name" \
        </dev/null >>"$dir/node.log" 2>&1 &
    echo $! >"$dir/pid"
    disown
    set +m
}

# Looks for the node's name too, because a recorded process id may have been reused.
is_running() {
    [[ -f $dir/pid && $(ps -ww -o args= -p "$(<"$dir/pid")") == *"$node_name"* ]]
}

management() {
    curl --silent --fail --noproxy '*' --max-time 5 --user guest:guest \
        "http://127.0.0.1:$management_port/api/$1"
}

amqp_answers() {
    (: <>"/dev/tcp/127.0.0.1/$amqp_port") 2>/dev/null
}

await_node() {
    local deadline=$((SECONDS + 120))
    until amqp_answers && management overview >/dev/null; do
        sleep 0.2
        kill -0 "$(<"$dir/pid")" 2>/dev/null || fail_with_log "the node exited while starting"
        ((SECONDS < deadline)) || fail_with_log "the node did not answer within 120 s"
    done
}

join_cluster() {
    local seed_name
    seed_name=$(sed -n 's/^NODE_NAME=//p' "$1/env")
    {
        as_node rabbitmqctl stop_app &&
            as_node rabbitmqctl join_cluster "$seed_name" &&
            as_node rabbitmqctl start_app
    } >>"$dir/node.log" 2>&1 || fail_with_log "the node could not join $seed_name"
    touch "$dir/joined"
    await_node
}

write_env() {
    local version
    version=$(management overview | sed 's/.*"rabbitmq_version":"\([^"]*\)".*/\1/')
    {
        echo "AMQP_PORT=$amqp_port"
        echo "MANAGEMENT_PORT=$management_port"
        if has_tls; then echo "AMQPS_PORT=$amqps_port"; fi
        echo "NODE_NAME=$node_name"
        echo "BROKER_VERSION=$version"
    } >"$dir/env.new"
    mv "$dir/env.new" "$dir/env"
}

start() {
    local seed=$1
    [[ -f $dir/node.sh ]] || create_node "$seed"
    load_node "$dir"
    trap stop EXIT
    is_running || launch
    await_node
    if [[ -n $seed && ! -f $dir/joined ]]; then join_cluster "$seed"; fi
    write_env
    trap - EXIT
}

# A dying node leaves the process table before its sockets close; epmd sees when they have.
is_registered() {
    [[ $(as_node epmd -names 2>/dev/null) == *"name ${node_name%@*} "* ]]
}

# signal_node SIGNAL: fails if the node outlives it by 30 s.
signal_node() {
    local deadline=$((SECONDS + 30))
    is_running || return 0
    kill "-$1" "$(<"$dir/pid")"
    while is_running || is_registered; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

stop() {
    [[ -f $dir/pid ]] || return 0
    load_node "$dir"
    signal_node TERM || signal_node KILL
    # epmd refuses while another node of the cluster is registered, so the last one ends it.
    as_node epmd -kill >/dev/null 2>&1 || true
    rm "$dir/pid"
}

here=$(cd "$(dirname "$0")" && pwd)
action=${1:-}
if [[ $action == fetch && $# == 1 ]]; then
    "$here/fetch-rabbitmq.sh" >/dev/null
    exit
fi
[[ -n ${2:-} ]] || usage
dir=$2
[[ $dir == /* ]] || dir=$PWD/$dir
shift 2

case $action:$# in
    start:0) start '' ;;
    start:2) if [[ $1 == --join ]]; then start "$2"; else usage; fi ;;
    stop:0) stop ;;
    kill:0)
        load_node "$dir"
        signal_node KILL
        ;;
    ctl:*)
        load_node "$dir"
        exec_as_node rabbitmqctl "$@"
        ;;
    *) usage ;;
esac
