"""What to change on a machine where bubblewrap does not run, by the words with which it fails."""

import re

_GENERAL = "Install bubblewrap, and allow it user namespaces."
# The first that matches counts.
_REMEDIES = (
    (
        r"WHEELFARM_SANDBOX is off",
        "Unset WHEELFARM_SANDBOX.",
    ),
    (
        r"(uid|gid) map: Permission denied|RTM_NEW(ADDR|LINK)",
        "AppArmor keeps user namespaces from programs without a profile, as on Ubuntu 24.04. "
        "Install the system's bubblewrap and load the profile bwrap-userns-restrict, "
        "or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0.",
    ),
    (
        r"uid map: Operation not permitted",
        "Root cannot make a user namespace without the capability SETFCAP. Run as a user who is not root.",
    ),
    (
        r"Failed to make / slave: Permission denied",
        "The container's AppArmor profile forbids mounts. Give Docker or Podman "
        "`--security-opt apparmor=unconfined`, or a pod `appArmorProfile: {type: Unconfined}`.",
    ),
    (
        r"mount (tmpfs|devpts|proc).*Permission denied",
        "SELinux forbids the container to mount. Give Docker or Podman `--security-opt label=disable`, "
        "or a pod `seLinuxOptions: {type: spc_t}`.",
    ),
    (
        r"mount proc",
        "Parts of /proc are masked, so the kernel mounts no new one. Give Docker or Podman "
        "`--security-opt systempaths=unconfined`, or a pod `procMount: Unmasked` with `hostUsers: false`. "
        "For Podman under Compose, the option is `unmask=ALL`. "
        "Under systemd, leave out ProtectKernelTunables, ProtectKernelLogs and ProtectHostname.",
    ),
    (
        r"ENOSPC|No space left on device|max_user_namespaces",
        "The kernel's limit on namespaces is reached, or is 0. "
        "Raise the sysctls user.max_user_namespaces and user.max_net_namespaces.",
    ),
    (
        r"new namespace|pivot_root|Failed to make / slave",
        "New namespaces are forbidden. In a container, seccomp does that: give Docker or Podman "
        "`--security-opt seccomp=unconfined`, or a pod `seccompProfile: {type: Unconfined}`. "
        "Under systemd, leave out RestrictNamespaces. "
        "Elsewhere, set the sysctl kernel.unprivileged_userns_clone to 1.",
    ),
)


def remedy_for(description: str) -> str:
    """`description` is that of a `Sandbox` without a program, which ends with bubblewrap's last line."""
    for pattern, remedy in _REMEDIES:
        if re.search(pattern, description):
            return remedy
    return _GENERAL
