//! What a model does with each of its matrices, as far as their names tell.

/// How often a pass through the model multiplies a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Once, with every token.
    Dense,
    /// With the tokens that a router sends it.
    Expert,
    /// With a prompt's last token only.
    Output,
    /// Never: its rows are looked up.
    Embedding,
}

impl Role {
    pub fn of(name: &str, is_stack: bool) -> Self {
        let mut modules = name.split('.').filter(|&module| module != "weight");
        let is_routed = ["exps", "experts", "switch_mlp"].iter().any(|word| name.contains(word));
        match modules.next_back().unwrap_or_default() {
            _ if is_routed && is_stack || expert_number(name).is_some() => Self::Expert,
            "output" if modules.next().is_none() => Self::Output,
            "lm_head" | "embed_out" => Self::Output,
            "wte" | "wpe" | "token_types" => Self::Embedding,
            last if last.contains("embd") || last.contains("embed") => Self::Embedding,
            _ => Self::Dense,
        }
    }
}

/// That of an expert which is stored by itself, as in `mlp.experts.3.up_proj`.
pub fn expert_number(name: &str) -> Option<usize> {
    name.split_once(".experts.")?.1.split('.').next()?.parse().ok()
}

#[test]
fn the_usual_names_have_their_roles() {
    for (name, is_stack, role) in [
        ("blk.0.attn_output.weight", false, Role::Dense),
        ("blk.0.attn_k_b.weight", true, Role::Dense),
        ("blk.0.ffn_up_shexp.weight", false, Role::Dense),
        ("model.layers.0.mlp.shared_experts.up_proj", false, Role::Dense),
        ("blk.0.ffn_up_exps.weight", true, Role::Expert),
        ("model.layers.0.mlp.experts.gate_up_proj", true, Role::Expert),
        ("model.layers.0.mlp.experts.17.up_proj.weight", false, Role::Expert),
        ("output.weight", false, Role::Output),
        ("lm_head.weight", false, Role::Output),
        ("token_embd.weight", false, Role::Embedding),
        ("model.embed_tokens.weight", false, Role::Embedding),
    ] {
        assert_eq!(Role::of(name, is_stack), role, "{name}");
    }
}
