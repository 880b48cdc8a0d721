# Generated from the code by `make reference`.
#
# `rules` is by role, then by the feature that needs them, then by where they hold: in the whole CLUSTER, in the
# RELEASE's namespace, in that of LABS, or in another.
rules:
  roadstead:
    always:
      CLUSTER:
        - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
        - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
      RELEASE:
        - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","list","watch","create","update"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
        - {"apiGroups":[""],"resourceNames":["roadstead-seal"],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resourceNames":["roadstead-tls"],"resources":["secrets"],"verbs":["get","list","watch","patch"]}
      kube-system:
        - {"apiGroups":[""],"resourceNames":["extension-apiserver-authentication"],"resources":["configmaps"],"verbs":["get","list","watch"]}
    bastion:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-bastion"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-bastion"],"resources":["validatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1alpha1.operations.gardener.cloud"],"resources":["apiservices"],"verbs":["get"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","watch"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","watch"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["patch","delete"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions/status"],"verbs":["update"]}
        - {"apiGroups":["core.gardener.cloud"],"resources":["shoots"],"verbs":["get","list","watch"]}
        - {"apiGroups":["core.gardener.cloud"],"resources":["shoots/finalizers"],"verbs":["update"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionpolicies"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list","watch"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions"],"verbs":["patch"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions/status"],"verbs":["update"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["clusters"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get"]}
      RELEASE:
        - {"apiGroups":[""],"resourceNames":["roadstead-ssh-host-key"],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
    labs:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-labs"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-labs"],"resources":["validatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["virtualmachines.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
        - {"apiGroups":[""],"resourceNames":["LABS"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["users.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
      LABS:
        - {"apiGroups":["hobbyfarm.io"],"resources":["scheduledevents"],"verbs":["get","list","watch","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scheduledevents/status"],"verbs":["patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["sessions"],"verbs":["get","list","watch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["sessions/status"],"verbs":["patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines/status"],"verbs":["patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachineclaims"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachineclaims/status"],"verbs":["patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachinesets"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachinesets/status"],"verbs":["patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["accesscodes"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["dynamicbindconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["progresses"],"verbs":["get","list","watch","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["courses"],"verbs":["list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["environments"],"verbs":["list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scenarios"],"verbs":["list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["settings"],"verbs":["list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachinetemplates"],"verbs":["list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scheduledevents"],"verbs":["list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["users"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["get","list","watch","create","delete"]}
        - {"apiGroups":["networking.k8s.io"],"resources":["networkpolicies"],"verbs":["list","watch","create","update"]}
        - {"apiGroups":["terraformcontroller.cattle.io"],"resources":["states"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["terraformcontroller.cattle.io"],"resources":["executions"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["configmaps","secrets"],"verbs":["get","create","patch"]}
        - {"apiGroups":[""],"resources":["configmaps","secrets"],"verbs":["delete"]}
        - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scopes","settings"],"verbs":["get","create"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles"],"verbs":["get","create","escalate"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scopes"],"verbs":["get"]}
      RELEASE:
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
    observe:
      CLUSTER:
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["nodes","pods","namespaces","resourcequotas"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["persistentvolumeclaims","persistentvolumes"],"verbs":["list","watch"]}
        - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses"],"verbs":["list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["clusterqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["localqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["cohorts"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["resourceflavors"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["workloadpriorityclasses"],"verbs":["get","list","watch"]}
        - {"apiGroups":["scheduling.k8s.io"],"resources":["priorityclasses"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["limitranges"],"verbs":["get","list","watch"]}
        - {"apiGroups":["quota.codeflare.dev"],"resources":["quotasubtrees"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ibm.com"],"resources":["quotasubtrees"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["get","list","watch"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","list","watch"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["get","list","watch"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers"],"verbs":["get","list","watch"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["get","list","watch"]}
      RELEASE:
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch"]}
    offload:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["validatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["nodes","pods","namespaces","resourcequotas"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["persistentvolumeclaims","persistentvolumes"],"verbs":["list","watch"]}
        - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses"],"verbs":["list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["clusterqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["localqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["cohorts"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["resourceflavors"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["workloadpriorityclasses"],"verbs":["get","list","watch"]}
        - {"apiGroups":["scheduling.k8s.io"],"resources":["priorityclasses"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["limitranges"],"verbs":["get","list","watch"]}
        - {"apiGroups":["quota.codeflare.dev"],"resources":["quotasubtrees"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ibm.com"],"resources":["quotasubtrees"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["clusterqueues/status","localqueues/status","cohorts/status"],"verbs":["patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["workloads.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["list","watch"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["c1f6bfd2.kueue.x-k8s.io"],"resources":["leases"],"verbs":["list","watch"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations"],"verbs":["list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["patch"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["patch"]}
        - {"apiGroups":[""],"resources":["pods/eviction"],"verbs":["create"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["targets"],"verbs":["list","watch","patch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["targets/status"],"verbs":["patch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["clustertargets"],"verbs":["list","watch","patch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["clustertargets/status"],"verbs":["patch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":[""],"resources":["pods/binding"],"verbs":["create"]}
        - {"apiGroups":[""],"resources":["pods/status"],"verbs":["patch"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch","create","patch","delete"]}
        - {"apiGroups":[""],"resources":["nodes/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resources":["namespaces","secrets","events"],"verbs":["list","watch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["podchaperons"],"verbs":["delete"]}
        - {"apiGroups":[""],"resources":["namespaces","serviceaccounts"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch","update"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","watch","update"]}
        - {"apiGroups":[""],"resources":["services"],"verbs":["get","list","watch","update"]}
        - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["get","list","watch","update"]}
        - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch","create","update","delete"]}
        - {"apiGroups":["authentication.k8s.io"],"resources":["tokenreviews"],"verbs":["create"]}
        - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["create","get","delete"]}
        - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests/approval"],"verbs":["patch"]}
        - {"apiGroups":["certificates.k8s.io"],"resourceNames":["kubernetes.io/kubelet-serving"],"resources":["signers"],"verbs":["approve"]}
        - {"apiGroups":["certificates.k8s.io"],"resourceNames":["beta.eks.amazonaws.com/app-serving"],"resources":["signers"],"verbs":["approve"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["list"]}
        - {"apiGroups":[""],"resources":["pods/log"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["pods/exec","pods/attach","pods/portforward"],"verbs":["get","create"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["sources"],"verbs":["get","list","watch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["clustersources"],"verbs":["get","list","watch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["clustersummaries"],"verbs":["get","list","watch","create","update"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["podchaperons"],"verbs":["get","list","watch","update"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["podchaperons/status"],"verbs":["update"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["podchaperons/finalizers"],"verbs":["update"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","watch","create","delete"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["get","list","watch","create"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["rolebindings"],"verbs":["get","list","watch","create","update","delete"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterrolebindings"],"verbs":["get","list","watch","create","update","delete"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["admiralty-controller-manager"],"resources":["leases"],"verbs":["list","watch"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resourceNames":["roadstead-source"],"resources":["clusterroles"],"verbs":["bind"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resourceNames":["roadstead-cluster-summary-viewer"],"resources":["clusterroles"],"verbs":["bind"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resourceNames":["admiralty-source"],"resources":["clusterroles"],"verbs":["bind"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resourceNames":["admiralty-cluster-summary-viewer"],"resources":["clusterroles"],"verbs":["bind"]}
      RELEASE:
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","create","patch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["create","delete"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch","create","patch"]}
      kube-node-lease:
        - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","patch","delete"]}
    queue:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["validatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["nodes","pods","namespaces","resourcequotas"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["persistentvolumeclaims","persistentvolumes"],"verbs":["list","watch"]}
        - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses"],"verbs":["list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["clusterqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["localqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["cohorts"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["resourceflavors"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["workloadpriorityclasses"],"verbs":["get","list","watch"]}
        - {"apiGroups":["scheduling.k8s.io"],"resources":["priorityclasses"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["limitranges"],"verbs":["get","list","watch"]}
        - {"apiGroups":["quota.codeflare.dev"],"resources":["quotasubtrees"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ibm.com"],"resources":["quotasubtrees"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["clusterqueues/status","localqueues/status","cohorts/status"],"verbs":["patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["workloads.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["list","watch"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["c1f6bfd2.kueue.x-k8s.io"],"resources":["leases"],"verbs":["list","watch"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations"],"verbs":["list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations/status"],"verbs":["update"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["patch"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["patch"]}
        - {"apiGroups":[""],"resources":["pods/eviction"],"verbs":["create"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["batch"],"resources":["jobs/status"],"verbs":["patch"]}
        - {"apiGroups":["batch"],"resources":["jobs/finalizers"],"verbs":["update"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers/status"],"verbs":["patch"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers/finalizers"],"verbs":["update"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers/status"],"verbs":["patch"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers/finalizers"],"verbs":["update"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets/status"],"verbs":["patch"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets/finalizers"],"verbs":["update"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs/status"],"verbs":["patch"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs/finalizers"],"verbs":["update"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs/status"],"verbs":["patch"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs/finalizers"],"verbs":["update"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters/status"],"verbs":["patch"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters/finalizers"],"verbs":["update"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps"],"verbs":["get","list","watch"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["update"]}
        - {"apiGroups":[""],"resources":["pods","services","configmaps"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":[""],"resources":["pods/log"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","create","update","patch","delete"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["apps"],"resources":["deployments","statefulsets","replicasets"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["scheduling.x-k8s.io"],"resources":["podgroups"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["scheduling.sigs.k8s.io"],"resources":["podgroups"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["scheduling.volcano.sh"],"resources":["podgroups"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters","rayjobs","rayservices"],"verbs":["get","list","watch","create","update","patch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["usagerecords"],"verbs":["get","list","watch","create","update","delete"]}
        - {"apiGroups":[""],"resources":["namespaces","serviceaccounts"],"verbs":["get"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps/status"],"verbs":["update"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","create","update"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["resourceflavors.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["clusterqueues.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["localqueues.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["cohorts.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["workloadpriorityclasses.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1alpha1.live.roadstead.dev"],"resources":["apiservices"],"verbs":["get","list","watch","create","patch","delete"]}
      RELEASE:
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","create","patch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["create","delete"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch","create","patch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resourceNames":["roadstead-external"],"resources":["services"],"verbs":["get","list","watch","create","patch","delete"]}
    schedules:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-schedules"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-schedules"],"resources":["validatingwebhookconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["schedules"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["schedules/status"],"verbs":["update"]}
        - {"apiGroups":["roadstead.dev"],"resources":["scheduleruns"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","list","watch","create","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["list","watch","create","delete"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["localqueues"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["list"]}
        - {"apiGroups":[""],"resources":["pods/exec"],"verbs":["get","create"]}
        - {"apiGroups":["postgresql.cnpg.io"],"resources":["backups"],"verbs":["get","list","watch","create"]}
        - {"apiGroups":["postgres-operator.crunchydata.com"],"resources":["postgresclusters"],"verbs":["get","list","watch","patch"]}
    terraform:
      LABS:
        - {"apiGroups":["terraformcontroller.cattle.io"],"resources":["modules"],"verbs":["list","watch"]}
        - {"apiGroups":["terraformcontroller.cattle.io"],"resources":["executions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","watch","create","delete"]}
        - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["create"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles","rolebindings"],"verbs":["create"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["update"]}
  roadstead-cluster-summary-viewer:
    offload:
      CLUSTER:
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["clustersummaries"],"verbs":["get","list","watch"]}
  roadstead-console:
    console:
      CLUSTER:
        - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["rolebindings"],"verbs":["get","list","watch"]}
        - {"apiGroups":["authentication.k8s.io"],"resources":["tokenreviews"],"verbs":["create"]}
        - {"apiGroups":["live.roadstead.dev"],"resources":["users"],"verbs":["act-for"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps"],"verbs":["delete"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["delete"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers"],"verbs":["delete"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["delete"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["delete"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["delete"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps"],"verbs":["get","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["get","list","watch","create","delete"]}
        - {"apiGroups":["live.roadstead.dev"],"resources":["reservationreviews"],"verbs":["create"]}
        - {"apiGroups":["roadstead.dev"],"resources":["schedules"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["scheduleruns"],"verbs":["get","list","watch"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","watch","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionconnections"],"verbs":["get","list","watch","delete"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["localqueues"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get","list","watch"]}
        - {"apiGroups":["live.roadstead.dev"],"resources":["queuedjobs","queuedjobs/log"],"verbs":["get","list"]}
        - {"apiGroups":["live.roadstead.dev"],"resources":["calendars","clusters","quotas","usagereports"],"verbs":["list"]}
      RELEASE:
        - {"apiGroups":["roadstead.dev"],"resources":["consolesessions"],"verbs":["get","list","create","patch","delete"]}
  roadstead-crds:
    bastion:
      CLUSTER:
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["bastionconnections.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["bastionpolicies.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["bastions.operations.gardener.cloud"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["memberclusters.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["shoots.core.gardener.cloud"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1alpha1.operations.gardener.cloud"],"resources":["apiservices"],"verbs":["get"]}
        - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1beta1.core.gardener.cloud"],"resources":["apiservices"],"verbs":["get"]}
    console:
      CLUSTER:
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["consolesessions.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
    labs:
      CLUSTER:
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["accesscodes.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["courses.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["dynamicbindconfigurations.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["environments.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["executions.terraformcontroller.cattle.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["memberclusters.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["modules.terraformcontroller.cattle.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["onetimeaccesscodes.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["predefinedservices.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["progresses.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["quizes.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["quizevaluations.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["scenarios.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["scheduledevents.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["scopes.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["sessions.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["settings.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["states.terraformcontroller.cattle.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["users.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["virtualmachineclaims.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["virtualmachines.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["virtualmachinesets.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["virtualmachinetemplates.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
    offload:
      CLUSTER:
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["clustersources.multicluster.admiralty.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["clustersummaries.multicluster.admiralty.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["clustertargets.multicluster.admiralty.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["memberclusters.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["podchaperons.multicluster.admiralty.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["reservations.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["sources.multicluster.admiralty.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["targets.multicluster.admiralty.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["usagerecords.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
    queue:
      CLUSTER:
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["appwrappers.mcad.ibm.com"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["appwrappers.workload.codeflare.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["clusterqueues.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["cohorts.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["localqueues.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["memberclusters.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["quotasubtrees.ibm.com"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["quotasubtrees.quota.codeflare.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["reservations.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["resourceflavors.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["schedulingspecs.mcad.ibm.com"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["schedulingspecs.workload.codeflare.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["sweeps.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["usagerecords.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["workloadpriorityclasses.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations"],"verbs":["list"]}
    schedules:
      CLUSTER:
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["pgclusters.crunchydata.com"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["pgpolicies.crunchydata.com"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["pgtasks.crunchydata.com"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["scheduleruns.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["schedules.roadstead.dev"],"resources":["customresourcedefinitions"],"verbs":["get","create","patch"]}
  roadstead-edit:
    bastion:
      CLUSTER:
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionconnections"],"verbs":["delete","deletecollection"]}
    queue:
      CLUSTER:
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["create","update","patch","delete","deletecollection"]}
    schedules:
      CLUSTER:
        - {"apiGroups":["roadstead.dev"],"resources":["schedules"],"verbs":["create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["roadstead.dev"],"resources":["scheduleruns"],"verbs":["delete"]}
  roadstead-jump-host:
    bastion:
      CLUSTER:
        - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1alpha1.operations.gardener.cloud"],"resources":["apiservices"],"verbs":["get"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","watch"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionconnections"],"verbs":["list","watch","create","patch","delete"]}
      RELEASE:
        - {"apiGroups":[""],"resourceNames":["roadstead-ssh-host-key"],"resources":["secrets"],"verbs":["get"]}
  roadstead-labs-api:
    labs:
      CLUSTER:
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterroles","clusterrolebindings"],"verbs":["get","list","watch"]}
      LABS:
        - {"apiGroups":["hobbyfarm.io"],"resources":["users","onetimeaccesscodes","scenarios","courses","quizes","scheduledevents","virtualmachinetemplates"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["environments","sessions","progresses"],"verbs":["get","list","watch","create","patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["sessions/status"],"verbs":["patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["quizevaluations"],"verbs":["get","list","create","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachineclaims"],"verbs":["get","list","watch","create"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines"],"verbs":["get","list","watch","patch","delete"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["settings"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["accesscodes","predefinedservices","virtualmachinesets","scopes"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["list"]}
        - {"apiGroups":["live.roadstead.dev"],"resources":["reservationreviews"],"verbs":["create"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles","rolebindings"],"verbs":["get","list","watch","create","patch","delete"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles"],"verbs":["escalate","bind"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["users"],"verbs":["get","list","watch"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles","rolebindings"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resourceNames":["roadstead-labs-key"],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scopes","settings"],"verbs":["get","create"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles"],"verbs":["get","create","escalate"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scopes"],"verbs":["get"]}
  roadstead-labs-shell:
    labs:
      CLUSTER:
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterroles","clusterrolebindings"],"verbs":["get","list","watch"]}
      LABS:
        - {"apiGroups":["hobbyfarm.io"],"resources":["environments","virtualmachinetemplates"],"verbs":["get","list","watch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines"],"verbs":["get","list","watch","patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["scenarios","sessions","virtualmachineclaims"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["pods/exec","pods/portforward"],"verbs":["get","create"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["users"],"verbs":["get","list","watch"]}
        - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles","rolebindings"],"verbs":["get","list","watch"]}
        - {"apiGroups":[""],"resourceNames":["roadstead-labs-key"],"resources":["secrets"],"verbs":["get"]}
  roadstead-live:
    queue:
      CLUSTER:
        - {"apiGroups":["live.roadstead.dev"],"resources":["queuedjobs","queuedjobs/log","calendars","usagereports","clusters","quotas","unqueueduses"],"verbs":["get","list"]}
  roadstead-source:
    offload:
      CLUSTER:
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["podchaperons"],"verbs":["get","list","watch","create","update","patch","delete","deletecollection"]}
        - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch","create","update","delete"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch","create","update","delete"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","create","update","delete"]}
        - {"apiGroups":[""],"resources":["services"],"verbs":["get","list","watch","create","update","delete"]}
        - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["get","list","watch","create","update","delete"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["list"]}
        - {"apiGroups":[""],"resources":["pods/log"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["pods/exec","pods/attach","pods/portforward"],"verbs":["get","create"]}
  roadstead-uninstall:
    always:
      RELEASE:
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["roadstead"],"resources":["leases"],"verbs":["get","delete"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["roadstead-schedules"],"resources":["leases"],"verbs":["get","delete"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["roadstead-bastion"],"resources":["leases"],"verbs":["get","delete"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["roadstead-labs"],"resources":["leases"],"verbs":["get","delete"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list"]}
    bastion:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-bastion"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-bastion"],"resources":["validatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["get","list"]}
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions/status"],"verbs":["patch"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions"],"verbs":["get","list"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions/status"],"verbs":["patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionconnections"],"verbs":["list","delete"]}
        - {"apiGroups":["extensions.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","patch"]}
    console:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-console"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-console"],"resources":["validatingwebhookconfigurations"],"verbs":["get","delete"]}
      RELEASE:
        - {"apiGroups":["roadstead.dev"],"resources":["consolesessions"],"verbs":["list","delete"]}
    labs:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-labs"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-labs"],"resources":["validatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["virtualmachines.hobbyfarm.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
      LABS:
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines"],"verbs":["get","list","patch"]}
        - {"apiGroups":["terraformcontroller.cattle.io"],"resources":["states"],"verbs":["get","list","patch"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["controller-manager"],"resources":["leases"],"verbs":["get"]}
        - {"apiGroups":["hobbyfarm.io"],"resources":["virtualmachines"],"verbs":["list"]}
        - {"apiGroups":["terraformcontroller.cattle.io"],"resources":["states"],"verbs":["list"]}
    offload:
      CLUSTER:
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["list"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list","patch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","patch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list"]}
        - {"apiGroups":["coordination.k8s.io"],"resourceNames":["admiralty-controller-manager"],"resources":["leases"],"verbs":["list"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","update","patch","delete"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["podchaperons"],"verbs":["get","list","update","delete"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","delete"]}
        - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","delete"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","patch"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","patch"]}
        - {"apiGroups":[""],"resources":["services"],"verbs":["get","list","patch"]}
        - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["get","list","patch"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["validatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","patch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["targets"],"verbs":["get","list","patch"]}
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["clustertargets"],"verbs":["get","list","patch"]}
      RELEASE:
        - {"apiGroups":[""],"resources":["pods"],"verbs":["delete"]}
    queue:
      CLUSTER:
        - {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["list"]}
        - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
        - {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list","patch"]}
        - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","patch"]}
        - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead"],"resources":["validatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1alpha1.live.roadstead.dev"],"resources":["apiservices"],"verbs":["get","delete"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["resourceflavors.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["clusterqueues.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["localqueues.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["cohorts.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["workloadpriorityclasses.kueue.x-k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","patch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["memberclusters"],"verbs":["get","list","patch"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["get","list","patch"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations"],"verbs":["list"]}
        - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["list"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers"],"verbs":["list"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps"],"verbs":["list"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["list"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["list"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["list"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["list"]}
      RELEASE:
        - {"apiGroups":[""],"resources":["pods"],"verbs":["delete"]}
        - {"apiGroups":[""],"resourceNames":["roadstead-external"],"resources":["services"],"verbs":["get","delete"]}
    schedules:
      CLUSTER:
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-schedules"],"resources":["mutatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["roadstead-schedules"],"resources":["validatingwebhookconfigurations"],"verbs":["get","delete"]}
        - {"apiGroups":["roadstead.dev"],"resources":["schedules"],"verbs":["list"]}
  roadstead-view:
    bastion:
      CLUSTER:
        - {"apiGroups":["operations.gardener.cloud"],"resources":["bastions"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionconnections"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["bastionpolicies"],"verbs":["get","list","watch"]}
    offload:
      CLUSTER:
        - {"apiGroups":["multicluster.admiralty.io"],"resources":["targets","sources","podchaperons"],"verbs":["get","list","watch"]}
    queue:
      CLUSTER:
        - {"apiGroups":["roadstead.dev"],"resources":["reservations"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["sweeps"],"verbs":["get","list","watch"]}
        - {"apiGroups":["workload.codeflare.dev"],"resources":["appwrappers"],"verbs":["get","list","watch"]}
        - {"apiGroups":["mcad.ibm.com"],"resources":["appwrappers"],"verbs":["get","list","watch"]}
        - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ray.io"],"resources":["rayjobs"],"verbs":["get","list","watch"]}
        - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["get","list","watch"]}
        - {"apiGroups":["kueue.x-k8s.io"],"resources":["localqueues"],"verbs":["get","list","watch"]}
    schedules:
      CLUSTER:
        - {"apiGroups":["roadstead.dev"],"resources":["schedules"],"verbs":["get","list","watch"]}
        - {"apiGroups":["roadstead.dev"],"resources":["scheduleruns"],"verbs":["get","list","watch"]}
priorityClass: {"apiVersion":"scheduling.k8s.io/v1","description":"For the pods with which Roadstead holds reserved room.","kind":"PriorityClass","metadata":{"labels":{"app.kubernetes.io/part-of":"roadstead"},"name":"roadstead-placeholder"},"preemptionPolicy":"Never","value":1000000000}
flags:
  - components
  - observe
  - kubeconfig
  - context
  - namespace
  - webhooks
  - log-level
  - log-format
  - health-listen
  - metrics-listen
  - http-listen
  - webhook-listen
  - webhook-service
  - webhook-host
  - webhook-cert-dir
  - leader-elect
  - lease-duration
  - qps
  - burst
  - member-timeout
  - trust-member-kubeconfigs
  - start-timeout
  - requeue-backoff
  - reservation-lead
  - placeholder-image
  - fair-sharing
  - mcad-quota-trees
  - mcad-preemption
  - mcad-dynamic-priority
  - mcad-head-of-line-hold
  - cluster-name
  - target-failover-after
  - kubelet-listen
  - kubelet-address
  - kubelet-signer
  - kubelet-cert-dir
  - mirror-endpoints
  - sql-image
  - bastion-mode
  - bastion-parts
  - bastion-time-to-live
  - bastion-max-lifetime
  - bastion-idle-timeout
  - bastion-ports
  - bastion-workers
  - bastion-extension-types
  - garden-kubeconfig
  - seed-name
  - ssh-listen
  - ssh-advertise
  - ssh-proxies
  - ssh-allow-targets
  - ssh-login-timeout
  - ssh-max-connections
  - ssh-drain
  - labs-namespace
  - labs-run-terraform
  - labs-parts
  - http-trusted-proxies
  - shell-listen
  - shell-advertise
  - shell-machine-domain
  - shell-guacamole
  - shell-max-terminals
  - labs-booking
  - labs-lead
  - labs-pull-ahead
  - labs-pod-timeout
  - labs-provision-timeout
  - labs-tofu-image
  - labs-default-roles
  - labs-legacy-replies
  - labs-legacy-tokens
  - console-session-lifetime
  - console-pages
  - oidc-issuer-url
  - oidc-client-id
  - oidc-client-secret-file
  - oidc-ca-file
  - oidc-name
  - oidc-scopes
  - oidc-username-claim
  - oidc-username-prefix
  - oidc-groups-claim
  - oidc-groups-prefix
